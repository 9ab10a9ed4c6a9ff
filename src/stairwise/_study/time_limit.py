"""Choose the backbone, image size, folds and epochs that fit --time-limit, from short trials."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stairwise._errors import StairwiseError
from stairwise._learners.base import Workload
from stairwise._learners.finetune import FineTuner
from stairwise._model.folder import MANIFEST, trained_with
from stairwise._networks.passes import choose_device
from stairwise._options import flag
from stairwise._options.base import in_seconds
from stairwise._options.presets import FOLDS_LADDER, LADDERS
from stairwise._study.data import StudyData, read_study_data
from stairwise._study.estimate import seconds_per_pass
from stairwise._study.options import StudyOptions
from stairwise._study.plan import make_plan
from stairwise._study.request import Request
from stairwise._study.workspace import Workspace

log = logging.getLogger("stairwise")

SIZED_OPTIONS = ("backbone", "size", "folds", "epochs")
# The rest of the time is kept for augmentation, the optimiser, checkpoints, scoring and the report.
SHARE_FOR_PASSES = 0.75
# A suggested limit should suffice even if the next trial is slower by this factor.
TRIAL_NOISE = 1.25
# A case that needs no backward pass costs about this share of one that does.
FORWARD_ONLY = 1 / 3


class Cost(NamedTuple):
    """The seconds that all trainings of a plan take, and the epochs that its recipe wants."""

    per_epoch: float
    once: float
    wanted_epochs: int

    def affordable_epochs(self, seconds: float) -> int:
        if not self.per_epoch:
            return self.wanted_epochs
        return min(math.floor((seconds - self.once) / self.per_epoch), self.wanted_epochs)


def within_limit(request: Request, workspace: Workspace) -> Request:
    """Return the request with its plan filled in: a recorded one, or else a newly measured one."""
    if request.is_repeat:
        return request
    chosen = _recorded_plan(request, workspace) or _measured_plan(request, workspace)
    return replace(request, options=_with_plan(request.options, chosen, request))


def _recorded_plan(request: Request, workspace: Workspace) -> dict[str, Any]:
    if (workspace.out / MANIFEST).exists():
        settings = trained_with(workspace.out)["settings"]
    elif stored := workspace.stored_key():
        settings = stored.settings
        is_same_limit = settings.get("time_limit") == request.options.training.time_limit
        if not is_same_limit and workspace.is_untrained():
            return {}
    else:
        return {}
    return {name: settings[name] for name in SIZED_OPTIONS if name in settings}


def _measured_plan(request: Request, workspace: Workspace) -> dict[str, Any]:
    """Climb the ladder while all epochs fit. A costlier plan must afford at least half of them."""
    began, limit = time.monotonic(), str(request.options.training.time_limit)
    ladder = LADDERS.get(request.options.input.parts()[0].kind, FOLDS_LADDER)
    cheapest = _with_plan(request.options, ladder[0], request)
    data = read_study_data(request.sheet, cheapest, has_test=request.has_test)
    # The data is read again, perhaps at another size.
    deadline = time.monotonic() + in_seconds(limit) - (time.monotonic() - began)
    fixed = {*request.asked, *(["folds"] if len(data.partitions[0].folds) == 1 else [])}
    plans = [{name: rung[name] for name in rung if name not in fixed} for rung in ladder]

    chosen: dict[str, Any] = {}
    for index, plan in enumerate(plans):
        if plan in plans[:index]:
            continue
        cost = _measure(
            request, replace(data, options=_with_plan(data.options, plan, request)), workspace
        )
        epochs = cost.affordable_epochs(SHARE_FOR_PASSES * (deadline - time.monotonic()))
        least = math.ceil(cost.wanted_epochs / 2) if chosen else 1
        least = cost.wanted_epochs if "epochs" in fixed else least
        if epochs >= least:
            chosen = plan | {"epochs": epochs}
            if 2 * epochs < cost.wanted_epochs:
                log.warning(
                    "Only %d of %d epochs fit in %s, so --mode frozen may well grade better.",
                    epochs,
                    cost.wanted_epochs,
                    limit,
                )
        elif not chosen:
            needed = TRIAL_NOISE * (cost.once + least * cost.per_epoch) / SHARE_FOR_PASSES
            minutes = math.ceil((needed + 2 * (time.monotonic() - began)) / 60)
            raise StairwiseError(
                f"--time-limit {limit} is too short: the smallest plan needs about {minutes}m on "
                "this device. Allow more time, ask for less, or use --mode frozen."
            )
        if epochs < cost.wanted_epochs:
            break
    flags = " ".join(f"{flag(name)} {value}" for name, value in chosen.items())
    log.info("The plan for %s is %s.", limit, flags)
    return chosen


def _with_plan(options: StudyOptions, plan: Mapping[str, Any], request: Request) -> StudyOptions:
    """Set the plan's options, except those that the user gave."""
    free = {name: value for name, value in plan.items() if name not in request.asked}
    groups = {}
    for group in ("input", "split", "training"):
        current = getattr(options, group)
        own = {name: value for name, value in free.items() if name in type(current).model_fields}
        groups[group] = current.replace(**own)
    return replace(options, **groups)


def _measure(request: Request, data: StudyData, workspace: Workspace) -> Cost:
    """Time a batch on each backbone. Only networks count, as other learners take far less."""
    parts, runtime = make_plan(request, data, workspace).parts, data.options.runtime
    device = choose_device("auto" if runtime.scheduler else runtime.device)
    # Workers on a CPU only share out its cores.
    workers = (runtime.workers or 1) if device.type == "cuda" else 1
    training, validation, test = _cases(data)
    per_epoch, once, wanted_epochs = 0.0, 0.0, 1
    for plan, name in ((part, name) for part in parts for name in part.backbones):
        learners = [plan.learner(name, method) for method in plan.methods]
        tuners = [learner for learner in learners if isinstance(learner, FineTuner)]
        if not tuners:
            continue
        recipe, encoder = tuners[0].recipe, plan.final_backbone(name).encoder
        sample = np.unique(np.linspace(0, len(data.cohort) - 1, recipe.batch_size).astype(int))
        source = encoder.prepare(plan.data.cohort.values.select(sample), plan.options.runtime.cache)
        work = Workload(trial_batch=recipe.batch_size, backward=True)
        seconds = seconds_per_pass(encoder, source, work, device)
        seconds *= len(tuners) * plan.options.training.repeats / workers
        views = (1 + recipe.mirror) * (1 + recipe.zoom)
        per_epoch += seconds * (training + FORWARD_ONLY * validation)
        once += seconds * FORWARD_ONLY * views * (validation + test)
        wanted_epochs = max(wanted_epochs, recipe.epochs)
    return Cost(per_epoch, once, wanted_epochs)


def _cases(data: StudyData) -> tuple[int, int, int]:
    """Count the training, validation and test cases of one method, over all of its folds."""
    first, folds = data.partitions[0], data.options.split.folds
    if len(first.folds) == 1:
        return len(first.fitting), len(first.folds[0].val), len(first.test)
    fitting, test = len(first.fitting), len(first.test)
    if len(data.partitions) > 1:
        # Each case is in the test set of one outer fold, and is fitted in the others and the refit.
        fitting, test = folds * len(data.cohort), len(data.cohort)
    return (folds - 1) * fitting, fitting, folds * test
