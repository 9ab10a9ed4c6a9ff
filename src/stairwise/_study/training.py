"""Train what a plan still lacks, read all trainings back, and assemble the chosen model."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from stairwise._errors import TrainingError
from stairwise._learners.base import Job
from stairwise._learners.files import Epoch, Trained, load_weights
from stairwise._model.grader import Grader
from stairwise._model.history import History
from stairwise._ordinal.operating_point import OperatingPoint
from stairwise._study.cluster import run_jobs
from stairwise._study.estimate import describe_work
from stairwise._study.outputs import Outputs, Runs
from stairwise._study.plan import Plan
from stairwise._study.selection import Candidate

log = logging.getLogger("stairwise")

FILES_MISSING = "the files of its trainings are not in the study's folder. Run the command again."
CURVE_COLUMNS = ["backbone", "method", "outer", "fold", "repeat", *Epoch._fields]


@dataclass(frozen=True)
class Trainings:
    """The outputs and learning curves of every method whose trainings all finished.

    `failures` say why others did not. `notes` are the encoders' warnings about the inputs.
    """

    runs: Runs
    curves: pd.DataFrame
    failures: list[str]
    notes: list[str]


def train(plan: Plan) -> Trainings:
    plan.write_encoders()
    jobs = list(plan.pending())
    notes = _announce(plan, jobs)
    failures = list(dict.fromkeys(run_jobs(jobs, plan.options.runtime)))
    runs, curves = _collect(plan)
    for name, method in product(plan.backbones, plan.methods):
        failed = f"{method.spec} on {name} failed"
        if (name, method) not in runs and not any(each.startswith(failed) for each in failures):
            failures.append(f"{failed}: {FILES_MISSING}")
    if not runs:
        raise TrainingError("\n".join(["No method finished its trainings.", *failures]))
    for failure in failures:
        log.error("%s", failure)
    return Trainings(runs, curves, failures, notes)


def assemble(
    plan: Plan, chosen: Candidate, points: dict[str, OperatingPoint], history: History
) -> Grader:
    """Build the model from the last partition's trainings. Under --test all, that is the refit."""
    name, method, partition = chosen.backbone, chosen.method, plan.data.partitions[-1]
    job = plan.job(name, partition, (method,))
    weights = [load_weights(path) for path in plan.files(name, partition, method)]
    return Grader(
        input=plan.options.input,
        sheet_options=plan.options.sheet,
        learner=job.learner.name,
        predictor=job.learner.predictor(job, job.layout(method), weights),
        scales=plan.data.cohort.scales,
        decisions=chosen.decisions,
        decoder=chosen.decoder,
        operating_points=points,
        history=history,
    )


def _announce(plan: Plan, jobs: Sequence[Job]) -> list[str]:
    """Log the encoders' warnings and the cost of the work ahead, and return the warnings."""
    values, cache = plan.data.cohort.values, plan.options.runtime.cache
    sources = {
        name: plan.final_backbone(name).encoder.prepare(values, cache) for name in plan.backbones
    }
    notes = list(dict.fromkeys(note for source in sources.values() for note in source.notes))
    for note in notes:
        log.warning("%s", note)
    work = describe_work(plan, jobs, sources) if jobs else "All trainings are finished already."
    log.info("%s", work)
    return notes


def _collect(plan: Plan) -> tuple[Runs, pd.DataFrame]:
    runs: Runs = {}
    points = []
    for name in plan.backbones:
        for method in plan.methods:
            files = {each.outer: plan.files(name, each, method) for each in plan.data.partitions}
            if not all(path.exists() for paths in files.values() for path in paths):
                continue
            runs[name, method] = {}
            for outer, paths in files.items():
                parts = [Trained.load_outputs(path, method) for path in paths]
                runs[name, method][outer] = Outputs(
                    val=tuple(val for part in parts for val in part.val),
                    test=np.concatenate([part.test for part in parts]),
                )
                for member, curve in enumerate(each for part in parts for each in part.curves):
                    fold, repeat = divmod(member, plan.options.training.repeats)
                    points += [(name, method.spec, outer, fold, repeat, *point) for point in curve]
    return runs, pd.DataFrame(points, columns=CURVE_COLUMNS)
