"""Settle the options that trials decide: whether to mirror, and the sizes that fit --time-limit."""

from __future__ import annotations

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from stairwise._cases.sides import mirror_pairs
from stairwise._errors import StairwiseError
from stairwise._inputs.pretrained import public_name
from stairwise._learners.base import Learner, Workload
from stairwise._learners.finetune import FineTuner, closing_passes
from stairwise._options import flag
from stairwise._options.presets import (
    FOLDS_LADDER,
    FROZEN_LADDERS,
    LADDERS,
    LADDERS_FOR_MANY,
    MANY_CASES,
    frozen_companions,
)
from stairwise._progress import unheard
from stairwise._study import budget, schedule
from stairwise._study.data import StudyData, read_study_data
from stairwise._study.mirroring import should_mirror
from stairwise._study.plan import Run, make_plan
from stairwise._study.request import Request
from stairwise._study.settings import StudyOptions
from stairwise._study.train import Trainer

log = logging.getLogger("stairwise")

Sizes = dict[str, Any]

TAILORED_TO = ("preset", "time_limit", "mode", "size", "folds", "epochs", "repeats", "flip")
# The rest of the time allows for a trial that was too fast, and for rounding the epochs.
PLANNED_SHARE = 0.95
# Beside a fine-tuning, frozen backbones get at most this share of the time.
FROZEN_SHARE = 0.25
# A suggested limit should suffice even if the next trial is slower by this factor.
TRIAL_NOISE = 1.25
FORWARD_BATCH = 8


class Cost(NamedTuple):
    """The seconds that a plan takes: per epoch of all fine-tunings, frozen, and for the rest."""

    per_epoch: float
    frozen: float
    once: float
    wanted_epochs: int

    def affordable_epochs(self, seconds: float) -> int:
        spare = seconds - self.frozen - self.once
        if not self.per_epoch:
            return self.wanted_epochs if spare >= 0 or not self.frozen else 0
        return min(round(spare / self.per_epoch), self.wanted_epochs)


def tailored(request: Request, record: Mapping[str, Any]) -> Request:
    """Settle the options as the folder's `record` has them for this request, or else by trials."""
    to, earlier = _tailored_to(request), record.get("tailored", {})
    chosen = earlier.get("options")
    if earlier.get("to") != to:
        chosen = _by_trials(request, record.get("settings", {}).get("folds"))
    options = _sized(request.options, chosen, request)
    return replace(request, options=options, tailored={"to": to, "options": chosen})


def _tailored_to(request: Request) -> dict[str, Any]:
    """List what the user gave of the options that the trials depend on, with no path."""
    asked = {name: request.asked[name] for name in TAILORED_TO if name in request.asked}
    return asked | {"backbone": list(map(public_name, request.asked.get("backbone", ())))}


def _by_trials(request: Request, folds: int | None) -> Sizes:
    """Run the trials. `folds` are those that the study's folder has already, and keeps."""
    options, ladder = request.options, _ladder(request.options, folds)
    if not (ladder or request.tries_mirror):
        return {}
    began, cheapest = time.time(), _sized(options, ladder[0] if ladder else {}, request)
    data = read_study_data(replace(request, options=cheapest, out=None))
    reading, chosen = time.time() - began, {}
    if request.tries_mirror and should_mirror(request, data):
        pairs = mirror_pairs((), data.cases.scales, options.inputs.first.named("image"))
        chosen = {"flip": True}
        data = replace(data, options=data.options.changed(chosen | {"pairs": pairs}))
    if ladder := _ladder(options, folds, len(data.partitions[0].fitting)):
        chosen |= _climb(_Meter(request, data, reading, schedule.slowness()), ladder)
    return chosen


def _ladder(options: StudyOptions, folds: int | None, cases: int = 0) -> list[Sizes]:
    """List the plans for the time limit, if any. The first has one size for any number of cases."""
    kind = options.inputs.first.kind
    if not options.training.time_limit:
        return []
    if not any("finetune" in options.modes(input) for input in options.inputs):
        return list(FROZEN_LADDERS.get(kind, ()))
    ladders = LADDERS | LADDERS_FOR_MANY if cases >= MANY_CASES else LADDERS
    return [rung | {"folds": folds or rung["folds"]} for rung in ladders.get(kind, FOLDS_LADDER)]


@unheard()
def _climb(meter: _Meter, ladder: list[Sizes]) -> Sizes:
    """Climb while all epochs fit. A costlier plan must afford at least two thirds of them."""
    request, limit = meter.request, meter.request.options.training.time_limit
    has_one_fold = len(meter.data.partitions[0].folds) == 1
    # With folds, their networks are an ensemble already.
    fixed = {*request.asked, "folds" if has_one_fold else "repeats"}
    rungs = [{name: rung[name] for name in rung if name not in fixed} for rung in ladder]
    chosen: Sizes = {}
    for index, rung in enumerate(rungs):
        if rung in rungs[:index]:
            continue
        plan, cost = _with_frozen(
            meter, rung, 1 if "epochs" in fixed else 2 / 3 if index else 1 / 2
        )
        epochs = cost.affordable_epochs(meter.seconds_left())
        least = math.ceil(2 / 3 * cost.wanted_epochs) if index else 1
        least = cost.wanted_epochs if "epochs" in fixed else least
        if epochs >= least:
            chosen = plan | ({"epochs": epochs} if meter.data.options.mode == "finetune" else {})
        elif not index:
            needed = (cost.frozen + cost.once + least * cost.per_epoch) / PLANNED_SHARE
            minutes = math.ceil(TRIAL_NOISE * (needed + time.time() - request.began) / 60)
            raise StairwiseError(
                f"--time-limit {limit} is too short: the smallest plan needs about {minutes}m on "
                f"this device. Allow more time, or ask for less"
                f"{', or use --mode frozen' if cost.per_epoch else ''}."
            )
        if not index and 4 * epochs < cost.wanted_epochs:
            log.warning(
                "Only %d of %d epochs fit in %s, so --mode frozen may well grade better.",
                epochs,
                cost.wanted_epochs,
                limit,
            )
        if epochs < cost.wanted_epochs:
            break
    shown = {name: ",".join(map(str, np.ravel(value))) for name, value in chosen.items()}
    flags = " ".join(f"{flag(name)} {value}" for name, value in shown.items())
    log.info("The plan for %s is %s.", limit, flags or "as asked")
    return chosen


def _with_frozen(meter: _Meter, rung: Sizes, least_share: float) -> tuple[Sizes, Cost]:
    """Add the frozen backbones of `best` one by one, while this share of the epochs still fits."""
    variants = _variants(meter.request, rung)
    chosen = next(variants)
    cost = meter.cost(chosen)
    for plan in variants:
        least = math.ceil(least_share * cost.wanted_epochs)
        if cost.affordable_epochs(meter.seconds_left()) < least:
            break
        more, seconds = meter.cost(plan), meter.seconds_left()
        is_too_much = more.per_epoch and more.frozen > FROZEN_SHARE * seconds
        if is_too_much or more.affordable_epochs(seconds) < least:
            break
        chosen, cost = plan, more
    return chosen, cost


def _variants(request: Request, rung: Sizes) -> Iterator[Sizes]:
    options, input = request.options, request.options.inputs.first
    if options.training.preset != "best" or "frozen" not in options.modes(input):
        yield rung
        return
    if options.mode == "finetune" and "mode" not in request.asked:
        yield rung | {"mode": "finetune"}
    yield rung
    if "backbone" in rung:
        names = list(dict.fromkeys([rung["backbone"], *frozen_companions(input.kind)]))
        yield from (rung | {"backbone": names[:count]} for count in range(2, len(names) + 1))


def _sized(options: StudyOptions, sizes: Mapping[str, Any], request: Request) -> StudyOptions:
    """Set these options, except those that the user gave."""
    return options.changed({name: sizes[name] for name in sizes if name not in request.asked})


class _Timing(NamedTuple):
    """The seconds per case of a training step, of grading, and of fitting heads to its features."""

    learner: Learner
    step: float
    forward: float
    heads: float


@dataclass
class _Meter:
    """Estimates what plans cost, from a timed batch on each backbone at each size.

    Attributes:
        reading: The seconds that it took to read the data, which a plan does once for each mode.
    """

    request: Request
    data: StudyData
    reading: float
    slowness: float
    _timed: dict[str, _Timing] = field(default_factory=dict)

    def seconds_left(self) -> float:
        return PLANNED_SHARE * (self.request.deadline - time.time())

    def cost(self, sizes: Sizes) -> Cost:
        options = _sized(self.data.options, sizes, self.request)
        data = replace(self.data, options=options)
        trainer = Trainer(make_plan(self.request, options), data, self.request)
        # Workers on a CPU only share out its cores.
        workers = (options.runtime.workers or 1) if trainer.device.type == "cuda" else 1
        runs, (training, validation, test) = trainer.plan.runs, _cases(data)
        once = self.slowness * schedule.closing_seconds(data, len(runs))
        once += self.reading * len(options.modes(options.inputs.first))
        per_epoch, frozen, wanted_epochs, embedded = 0.0, 0.0, 1, set()
        for alike, count in Counter(replace(run, method="") for run in runs).items():
            run = next(each for each in runs if replace(each, method="") == alike)
            if not (options.inputs.of_kind(run.input).pretrained or run.learner == FineTuner.name):
                continue  # The schedule gives up those learners of a table that do not fit.
            learner, step, forward, heads = self._time(trainer, run, count)
            if isinstance(learner, FineTuner):
                networks = (1 if learner.recipe.shared_by else count) * run.repeats / workers
                trained, graded = learner.passes(training, validation, test)
                per_epoch += networks * step * trained
                once += forward * (networks * graded + closing_passes(len(data.cases)))
                wanted_epochs = max(wanted_epochs, learner.recipe.epochs)
                continue
            views = 0 if run.backbone in embedded else 1 + learner.options().get("mirror", 0)
            frozen += forward * views * len(data.cases)
            frozen += self.slowness * heads * training * run.repeats
            embedded.add(run.backbone)
        return Cost(per_epoch, frozen, once, wanted_epochs)

    def _time(self, trainer: Trainer, run: Run, methods: int) -> _Timing:
        data = trainer.data
        key = repr([run.backbone, run.learner, run.recipe, trainer.encoder_options(run)])
        if key in self._timed:
            return self._timed[key]
        learner, encoder = trainer.learner(run), trainer.start(run).final.encoder
        batch = learner.recipe.batch_size if isinstance(learner, FineTuner) else FORWARD_BATCH
        sample = np.unique(np.linspace(0, len(data.cases) - 1, batch).astype(int))
        values = data.cases.inputs[run.input].select(sample)
        source, device = encoder.prepare(values, data.options.runtime.cache), trainer.device
        forward = budget.seconds_per_pass(encoder, source, Workload(), device)
        step = heads = 0.0
        if isinstance(learner, FineTuner):
            work = Workload(trial_batch=batch, recipe=learner.recipe)
            step = budget.seconds_per_pass(encoder, source, work, device)
        else:
            job = trainer.job([run], data.partitions[0])
            job = replace(job, methods=job.methods * methods, repeats=1)
            heads = learner.seconds([job], encoder, source)
            heads /= sum(len(fold.train) for fold in job.partition.folds)
        return self._timed.setdefault(key, _Timing(learner, step, forward, heads))


def _cases(data: StudyData) -> tuple[int, int, int]:
    """Count the training, validation and test cases of one method, over all of its folds."""
    first, folds = data.partitions[0], data.options.split.folds
    if len(first.folds) == 1:
        return len(first.fitting), len(first.folds[0].val), len(first.test)
    fitting, test = sum(len(each.fitting) for each in data.partitions), len(data.test)
    if data.options.split.test == "all" and not data.options.split.sites:
        # Each case is in the test set of one outer fold, and is fitted in the others and the refit.
        fitting, test = folds * len(data.cases), len(data.cases)
    return (folds - 1) * fitting, fitting, folds * test
