"""The card of a recalibrated model: what was refitted, and the scores before and after."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stairwise._cohort.cohort import Cohort
from stairwise._ordinal.metrics import KAPPAS
from stairwise._report.blocks import Table, TableColumn
from stairwise._report.card import bullets
from stairwise._report.formatting import Score, counted, listed, percent, with_interval
from stairwise._report.glossary import NOT_A_DEVICE, term
from stairwise._report.table_columns import name_column
from stairwise._report.table_formats import escape_markdown, to_markdown

if TYPE_CHECKING:
    from stairwise._model.grader import Grader

METRICS = (*KAPPAS, "accuracy", "mae", "bce", "calibration-error", "coverage", "interval-width")


def recalibration_card(
    grader: Grader, scores: pd.DataFrame, cohort: Cohort, warnings: Sequence[str]
) -> str:
    """`scores` has the lines "before", "after" and "change" of each target and metric."""
    history, noun = grader.history, grader.input.noun
    cases = f"{counted(len(cohort), noun)} from {counted(len(np.unique(cohort.groups)), 'group')}"
    facts = [
        f"Input: {noun}s, from {listed(grader.input.columns())}",
        f"Backbone: {history.backbone}. {history.about}",
        f"Method: {grader.predictor.layout.method.spec}",
        f"Decoder: {grader.decoder}",
        *(f"Levels of {name}, lowest first: {scale}" for name, scale in grader.scales.items()),
        *(
            f"Flag for {target}: at least {grader.scales[target].levels[point.rank]}, aiming at a "
            f"{point.aim} of {percent(point.value)}"
            for target, point in grader.operating_points.items()
        ),
    ]
    limits = [
        *warnings,
        *(
            f"The sheet had no labels for {target}, so it keeps its earlier calibration."
            for target in grader.scales
            if target not in cohort.scales
        ),
        "The network was not trained further, so it orders cases as it did before. If that order "
        "is poor at this site, train on from this folder with --backbone.",
        "This model suits the new site. For the original site, use the original model.",
    ]
    blocks = [
        f"# Model card: {escape_markdown(listed(grader.scales))}, recalibrated",
        f"**{NOT_A_DEVICE}**",
        bullets(facts),
        f"Its calibration, decoders, ranges of levels and any operating points were refitted on "
        f"{cases} of a new site. The original model's card describes the network's training.",
        "## Scores",
        "The scores after recalibration are cross-validated: each case was graded by a fit that "
        "did not see its group. The saved model was then fitted on all cases.",
        *(to_markdown(_table(scores, target, history.metric)) for target in cohort.scales),
        "## Limits",
        bullets(limits),
    ]
    return "\n\n".join(blocks) + "\n"


def before_and_after(scores: pd.DataFrame, target: str, metric: str) -> dict[str, str]:
    """Format one metric before and after recalibration, and its change."""
    lines = scores[(scores["target"] == target) & (scores["metric"] == metric)]
    return {
        when: with_interval(Score(value, low=low, high=high), metric, signed=when == "change")
        for when, value, low, high in lines[["when", "value", "low", "high"]].to_numpy()
    }


def _table(scores: pd.DataFrame, target: str, own_metric: str) -> Table:
    metrics = list(dict.fromkeys([own_metric, *METRICS]))
    lines = [before_and_after(scores, target, metric) for metric in metrics]
    columns = [
        TableColumn(when.title(), [line[when] for line in lines], {})
        for when in ("before", "after", "change")
    ]
    names = name_column("Metric", [term(metric).title for metric in metrics])
    caption = f"{target}, before and after recalibration, with 95% intervals."
    return Table("recalibration", caption, [names, *columns])
