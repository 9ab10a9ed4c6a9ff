"""Carry out a plan: as a study with its result tables, or as one fitted model."""

from __future__ import annotations

import logging
import platform
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import numpy as np

from stairwise._cohort.counts import level_counts, split_table
from stairwise._files import write_text
from stairwise._model.folder import save_model
from stairwise._model.grader import Grader
from stairwise._model.grades import DOUBTS, GRADES
from stairwise._model.overlap import KNOWN_CASES
from stairwise._options.base import flag, warn_unused
from stairwise._options.recipe import RECIPE_OPTIONS
from stairwise._sheets.writing import write_output, write_sheet
from stairwise._study.doubts import doubtful_labels
from stairwise._study.held_out import held_out_grades, operating_points
from stairwise._study.history import known_cases, model_history
from stairwise._study.importance import importance_tables
from stairwise._study.options import StudyOptions
from stairwise._study.outputs import ALL_INPUTS, write_outputs
from stairwise._study.plan import Plan
from stairwise._study.result_files import write_skipped, write_summary, write_tables
from stairwise._study.results import score_study
from stairwise._study.resuming import resume, training_key
from stairwise._study.saved import SETTINGS, Saved, Summary
from stairwise._study.selection import Candidate, rank_candidates
from stairwise._study.settings_file import StoredSettings, write_settings
from stairwise._study.training import Trainings, assemble, learner_tables, train

log = logging.getLogger("stairwise")


def run_study(plan: Plan) -> None:
    """Write all of a study folder but the report. The caller holds the folder's lock."""
    plan = resume(plan)
    _warn_of_unused(plan)
    out, data = plan.workspace.out, plan.data
    write_settings(out / SETTINGS, _stored_settings(plan))
    write_sheet(split_table(data.cohort, data.partitions), out / "splits.csv")
    write_skipped(out, data.skipped, data.sheet)
    trainings = train(plan)

    results = score_study(trainings.runs, data, [each.runs for each in trainings.parts])
    tables = {"curves": trainings.curves, "levels": level_counts(data.cohort, data.partitions)}
    chosen = results.recommended
    history = model_history(plan, chosen.backbone, results.tables["results"])
    grader = assemble(plan, chosen, results.operating_points, history, trainings)
    tables = results.tables | tables | importance_tables(grader, data)
    tables |= learner_tables(plan, trainings)
    write_tables(out, tables, data.sheet)
    write_outputs(out / "predictions.parquet", trainings.runs, data)
    write_output(held_out_grades(trainings.runs, data, chosen, results.tested), out / GRADES)
    doubts = doubtful_labels(plan, trainings.runs, chosen, results.tested, grader)
    write_output(doubts, out / DOUBTS)
    if plan.options.input.guessable and (known := known_cases(plan)):
        write_text(out / KNOWN_CASES, known.model_dump_json())
    save_grader(plan, grader, out / "model")
    summary = _summarise(plan, trainings, chosen, results.warnings, tables)
    write_summary(out / SETTINGS, summary)


def run_fit(plan: Plan) -> tuple[Grader, Saved, float]:
    """Train one method. Return the model, the facts for its card, and its validation score."""
    plan = resume(plan)
    _warn_of_unused(plan)
    data, trainings = plan.data, train(plan)
    best = rank_candidates(trainings.runs, data, data.partitions[0])[0]
    log.info("Validation %s: %.3f (optimistic).", plan.options.selection.metric, best.validation)
    options = StudyOptions.of(type(plan.options.input), plan.resolved)
    tables = {"levels": level_counts(data.cohort, data.partitions)}
    summary = _summarise(plan, trainings, best, [], tables)
    points = operating_points(trainings.runs, data, data.partitions[0], best)
    grader = assemble(plan, best, points, model_history(plan, best.backbone, None), trainings)
    return grader, Saved(plan.workspace.out, options, summary, tables), best.validation


def save_grader(plan: Plan, grader: Grader, folder: Path) -> None:
    trained_with = training_key(plan).model_dump() | {"backbone": grader.history.backbone}
    save_model(grader, folder, trained_with=trained_with)


def _warn_of_unused(plan: Plan) -> None:
    warn_unused(plan.request.asked.keys() - plan.resolved.keys(), f"to this `{plan.command}`")


def _stored_settings(plan: Plan) -> StoredSettings:
    """Keep what was asked apart from what was filled in, and leave out what was not used."""
    request, final = plan.request, plan.resolved
    asked = {name: value for name, value in request.asked.items() if name in final}
    if "methods" in asked and plan.methods != request.methods:
        asked["methods"] = final["methods"]  # They include those of earlier runs in this folder.
    # An option that was asked may still be resolved further, as `rest` is to a list of columns.
    resolved = {
        name: value
        for name, value in final.items()
        if name not in asked
        or name == "mode"
        or (asked[name] is not value and asked[name] != value)
    }
    sheet = {"sheet": request.sheet} if isinstance(request.sheet, Path) else {}
    return StoredSettings(sheet | asked, {"kind": plan.options.input.kind} | resolved)


def _describe_learners(plan: Plan, backbone: str, *, with_recipe: bool) -> list[str]:
    learners = [plan.learner(backbone, method) for method in plan.methods_of(backbone)]
    descriptions = [learner.describe() for learner in learners]
    for key in (learner.key() for learner in learners if with_recipe):
        if settings := [f"{flag(name)} {key[name]}" for name in RECIPE_OPTIONS if key.get(name)]:
            descriptions.append(f"Its networks had settings of their own: {', '.join(settings)}.")
    return list(dict.fromkeys(filter(None, descriptions)))


def _describe_backbones(plan: Plan, trainings: Trainings) -> dict[str, str]:
    about = {
        name: each.final_backbone(name).about for each in plan.parts for name in each.backbones
    }
    if trainings.joint:
        taken = " and ".join(
            f"{method.spec} on {name}" for name, method in trainings.joint.scalings
        )
        about[ALL_INPUTS] = (
            f"{plan.final_backbone(ALL_INPUTS).about} The saved model joins {taken}."
        )
    return about


def _summarise(
    plan: Plan, trainings: Trainings, chosen: Candidate, warnings: list[str], tables: Iterable[str]
) -> Summary:
    data, groups = plan.data, plan.data.cohort.groups
    return Summary(
        rows=len(data.cohort),
        groups=len(np.unique(groups)),
        test_rows=len(data.test),
        test_groups=len(np.unique(groups[data.test])),
        skipped=len(data.skipped),
        trainings=trainings.count,
        folds=len(data.partitions[-1].folds),
        backbone=chosen.backbone,
        method=chosen.method.spec,
        decoder=chosen.decoder,
        warnings=[*data.warnings, *trainings.notes, *warnings],
        failures=trainings.failures,
        backbones=_describe_backbones(plan, trainings),
        has_label_ranges=bool(data.cohort.readings and data.cohort.readings.has_ranges),
        prefers_simpler=data.prefers_simpler,
        learners={
            name: _describe_learners(part, name, with_recipe=index > 0)
            for index, part in enumerate(plan.parts)
            for name in part.backbones
        },
        versions={name: version(name) for name in ("stairwise", "torch", "timm", "numpy")}
        | {"python": platform.python_version()},
        tables=tuple(tables),
    )
