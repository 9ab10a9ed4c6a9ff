"""Score a saved model on a new site's cases, and write the folder that its report is drawn from."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stairwise._cohort.counts import MISSING_LEVEL
from stairwise._cohort.description import cohort_tables
from stairwise._errors import StairwiseError
from stairwise._evaluation.assessment import assess
from stairwise._evaluation.cautions import cautions
from stairwise._evaluation.details import detail_tables
from stairwise._evaluation.subgroups import subgroup_cautions
from stairwise._external.options import SiteOptions
from stairwise._external.shift import full_history, shift_tables, unfamiliar_tables
from stairwise._external.site import Site
from stairwise._model.familiarity import unfamiliar_column, warn_of_unfamiliar
from stairwise._model.grader import Grader
from stairwise._model.grades import (
    GRADES,
    ROW_COLUMN,
    SPLIT_COLUMN,
    UNFAMILIAR_COLUMN,
    grade_columns,
    join_grades,
)
from stairwise._ordinal.metrics.resampling import Resamples
from stairwise._sheets.writing import write_output
from stairwise._study.result_files import write_skipped, write_summary, write_tables
from stairwise._study.results import results_table, stack_tables
from stairwise._study.saved import EVALUATION, Summary
from stairwise._study.selection import Combination
from stairwise._study.settings_file import StoredSettings, write_settings
from stairwise._study.workspace import is_blank


def check_folder(out: Path) -> None:
    """Refuse a folder that holds anything but an earlier evaluation."""
    if out.exists() and not is_blank(out) and not (out / EVALUATION).is_file():
        raise StairwiseError(
            f"{out} holds files that are not from this command, so it is left as it is. Give "
            "--out a new or empty folder."
        )


def write_evaluation(
    grader: Grader, folder: Path | None, site: Site, given: Mapping[str, Any], out: Path
) -> None:
    """Write all but the report. `folder` is the model's, and `given` holds the caller's options."""
    options, history, cohort = SiteOptions.pick(given), full_history(grader, folder), site.cohort
    decoder, method = grader.choose_decoder(options.decoder), grader.predictor.layout.method.spec
    decoders = list(dict.fromkeys([decoder, *grader.decoders]))
    outputs, reasons = grader.judged_outputs(cohort.values, options.device)
    warn_of_unfamiliar(reasons, site.input.noun)
    outputs = {target: outputs[target] for target in cohort.scales}
    predictions = grader.decode(outputs, decoders, members=True)

    resamples = Resamples.draw(cohort.groups, options.resamples, options.seed)
    order = [Combination(history.backbone, method, name) for name in decoders]
    scores, confusions = {}, {}
    for name, assessment in zip(order, assess(predictions, cohort, resamples), strict=True):
        scores[name], confusions[name] = assessment.scores(), assessment.confusion_table()
    results = results_table(stack_tables(scores, order))
    tables = {
        "results": results,
        "confusions": stack_tables(confusions, order),
        "levels": _level_counts(site),
        **cohort_tables(cohort, site.annotations, {"all": np.arange(len(cohort))}, site.exclusions),
        **detail_tables(
            predictions,
            cohort,
            site.annotations,
            resamples,
            metric=history.metric,
            operating_points=grader.operating_points,
        ),
        **shift_tables(grader, history, site, predictions, results),
        **unfamiliar_tables(grader, reasons),
    }

    write_settings(out / EVALUATION, _settings(grader, site, given))
    write_tables(out, tables, site.sheet)
    write_skipped(out, site.skipped, site.sheet)
    grades = grade_columns(predictions, cohort.scales)
    grades[UNFAMILIAR_COLUMN] = unfamiliar_column(reasons)
    grades[SPLIT_COLUMN], grades[ROW_COLUMN] = "test", site.sheet.lines[cohort.rows]
    write_output(join_grades(site.sheet.typed.iloc[cohort.rows], grades), out / GRADES)
    groups, members = len(np.unique(cohort.groups)), len(next(iter(outputs.values())))
    summary = Summary(
        rows=len(cohort),
        groups=groups,
        test_rows=len(cohort),
        test_groups=groups,
        skipped=len(site.skipped),
        trainings=members,
        folds=members,
        **order[0]._asdict(),
        warnings=[
            *site.warnings,
            *cautions(predictions, cohort, history.coverage),
            *subgroup_cautions(tables),
        ],
        failures=[],
        backbones={history.backbone: history.about},
        versions={name: version(name) for name in ("stairwise", "torch", "numpy")},
        tables=tuple(tables),
    )
    write_summary(out / EVALUATION, summary)


def _level_counts(site: Site) -> pd.DataFrame:
    """Count the labels as a study does. Every case here is a test case."""
    lines = []
    for target, counts in site.cohort.level_counts().items():
        levels = [*site.cohort.scales[target].levels, MISSING_LEVEL]
        counts.append(len(site.cohort) - sum(counts))
        lines += [(target, level, 0, 0, count) for level, count in zip(levels, counts, strict=True)]
    return pd.DataFrame(lines, columns=["target", "level", "train", "val", "test"])


def _settings(grader: Grader, site: Site, given: Mapping[str, Any]) -> StoredSettings:
    """Record the caller's options, and those that follow from the model and the sheet."""
    history = grader.history
    costs = {target: grader.decisions[target].fitted.costs for target in site.cohort.scales}
    from_model = {
        "kind": site.input.kind,
        **site.input.model_dump(exclude={*site.input.encoder_options, *site.input.path_options}),
        "target": list(site.cohort.scales),
        "levels": {target: scale.levels for target, scale in site.cohort.scales.items()},
        "group": site.group,
        "metric": history.metric,
        "coverage": history.coverage,
        "costs": costs if all(costs.values()) else None,
    }
    return StoredSettings(dict(given), from_model)
