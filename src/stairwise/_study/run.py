"""Carry a plan out: train what is missing, then write a study's results or a lone model."""

from __future__ import annotations

import logging
import platform
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from stairwise._cohort.splits import splits_frame
from stairwise._errors import TrainingError
from stairwise._files import write_text
from stairwise._model.folder import save_model
from stairwise._ordinal.methods import get_method
from stairwise._sheets.writing import write_sheet
from stairwise._study.cluster import run_jobs
from stairwise._study.collect import assemble, collect
from stairwise._study.config import write_config
from stairwise._study.estimate import describe_work
from stairwise._study.evaluate import evaluate
from stairwise._study.jobs import Job
from stairwise._study.plan import Plan
from stairwise._study.predictions import Runs, write_predictions
from stairwise._study.saved import CONFIG, SUMMARY, Summary, table_path
from stairwise._study.workspace import refuse_changes

log = logging.getLogger("stairwise")


def resume(plan: Plan, command: str) -> Plan:
    """Check the plan against earlier work in its folder. A study keeps its earlier methods."""
    stored = plan.workspace.stored_plan()
    if stored and stored["command"] == command and plan.workspace.fruitless():
        # There is nothing to lose, and the remedy for a failure is usually another setting.
        plan.workspace.clear()
    elif stored:
        refuse_changes(plan.workspace.out, stored, plan.record(command))
        if command == "compare":
            given = {method.spec: method for method in plan.methods}
            earlier = {spec: given.get(spec) or get_method(spec) for spec in stored["methods"]}
            plan = plan.with_methods(tuple((earlier | given).values()))
    plan.workspace.write_plan(plan.record(command))
    return plan


class Trained(NamedTuple):
    """`notes` are what the backbones say of the inputs, such as how many texts they cut."""

    runs: Runs
    curves: pd.DataFrame
    failures: list[str]
    notes: list[str]


def train(plan: Plan) -> Trained:
    """Run the unfinished jobs, and read all finished ones back."""
    plan.write_starts()
    jobs = list(plan.pending())
    notes = _announce(plan, jobs)
    failures = list(dict.fromkeys(run_jobs(jobs, plan.settings)))
    runs, curves = collect(plan)
    if not runs:
        raise TrainingError("\n".join(["No method finished its trainings.", *failures]))
    for failure in failures:
        log.error("%s", failure)
    return Trained(runs, curves, failures, notes)


def _announce(plan: Plan, jobs: list[Job]) -> list[str]:
    """Log the notes on the inputs and the cost of the work ahead, and return the notes."""
    inputs, cache = plan.dataset.inputs, plan.settings.cache
    sources = {name: plan.final_backbone(name).prepare(inputs, cache) for name in plan.names}
    notes = list(dict.fromkeys(note for source in sources.values() for note in source.notes))
    for note in notes:
        log.warning("%s", note)
    work = describe_work(plan, jobs, sources) if jobs else "All trainings are finished already."
    log.info("%s", work)
    return notes


def run_study(plan: Plan, sheet: Path | None) -> None:
    """Write all of a study folder but the report. The caller holds the folder's lock."""
    plan = resume(plan, "compare")
    out, dataset = plan.workspace.out, plan.dataset
    write_config(out / CONFIG, plan.settings, sheet)
    write_sheet(splits_frame(dataset), out / "splits.csv")
    if dataset.skipped:
        skipped = pd.DataFrame(dataset.skipped.items(), columns=["row", "reason"])
        write_sheet(skipped, out / "skipped.csv")
    runs, curves, failures, notes = train(plan)

    evaluation = evaluate(runs, dataset)
    # The summary marks the tables as one whole set, so it goes first and comes back last.
    (out / SUMMARY).unlink(missing_ok=True)
    write_predictions(out / "predictions.parquet", runs, dataset)
    tables = evaluation.tables | {"curves": curves, "levels": dataset.level_counts()}
    for name, table in tables.items():
        write_sheet(table, table_path(out, name))
    choice = evaluation.choice
    save_model(assemble(plan, choice), out / "model", trained_with=plan.record("compare"))

    test = np.concatenate([partition.test for partition in dataset.partitions])
    summary = Summary(
        rows=len(dataset.ranks),
        groups=len(np.unique(dataset.groups)),
        test_rows=len(test),
        test_groups=len(np.unique(dataset.groups[test])),
        skipped=len(dataset.skipped),
        trainings=sum(len(outputs.val) for run in runs.values() for outputs in run.values()),
        folds=len(dataset.partitions[-1].folds),
        backbone=choice.backbone,
        method=choice.method.spec,
        decoder=choice.decoder,
        warnings=[*dataset.warnings, *notes, *evaluation.warnings],
        failures=failures,
        backbones={name: plan.final_backbone(name).config["about"] for name in plan.names},
        versions={name: version(name) for name in ("stairwise", "torch", "timm", "numpy")}
        | {"python": platform.python_version()},
    )
    write_text(out / SUMMARY, summary.model_dump_json(indent=1) + "\n")
