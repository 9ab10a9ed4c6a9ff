"""The forest plot: the leading combinations' scores, and their differences from the first."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stairwise._ordinal.metrics import LOWER_IS_BETTER
from stairwise._report import drawing
from stairwise._report.blocks import Drawing
from stairwise._report.drawing import ACCENT, INK, WARM, add_axes, text_width
from stairwise._report.findings import Findings
from stairwise._report.formatting import Score, with_interval
from stairwise._report.glossary import term
from stairwise._study.selection import Combination

MAX_FOREST_ROWS = 40
VERDICT_COLOURS = {"recommended": ACCENT, "not distinguishable": INK, "better": WARM}


def forest_plot(findings: Findings) -> Drawing:
    rows = findings.leading[:MAX_FOREST_ROWS]
    return drawing.to_drawing(_forest(findings, rows), "forest", _forest_caption(findings, rows))


def _forest(findings: Findings, rows: Sequence[Combination]) -> Figure:
    """Five columns: labels, a plot of scores, their values, a plot of differences, verdicts."""
    metric = findings.metric
    labels = [drawing.shorten(findings.label(row), 56) for row in rows]
    scores = findings.scores(rows, metric)
    values = [with_interval(score, metric) for score in scores]
    verdicts = [findings.verdict(row) for row in rows]
    colours = [VERDICT_COLOURS.get(verdict, drawing.MUTED) for verdict in verdicts]

    labels_width = max(text_width(labels, weight="bold"), 1.3) + 0.2
    values_width, verdicts_width = text_width(values) + 0.3, 1.3
    plot_width = max((drawing.PAGE_WIDTH - labels_width - values_width - verdicts_width) / 2, 1.7)
    differences_left = labels_width + plot_width + values_width
    width, height = differences_left + plot_width + verdicts_width, drawing.ROW_HEIGHT * len(rows)
    figure = Figure(figsize=(width, height + 0.62))

    text_axes = add_axes(figure, 0, 0.3, width, height)
    text_axes.set(xlim=(0, width), ylim=(len(rows) - 0.5, -0.5))
    text_axes.set_axis_off()
    text_axes.axhspan(-0.5, 0.5, color=drawing.PALE_ACCENT, linewidth=0)
    text_lefts = (0.06, labels_width + plot_width + 0.1, differences_left + plot_width + 0.1)
    for index, texts in enumerate(zip(labels, values, verdicts, strict=True)):
        weight = "bold" if index == 0 else "normal"
        for left, text in zip(text_lefts, texts, strict=True):
            text_axes.text(left, index, text, va="center", color=colours[index], weight=weight)
    key = "Backbone / method / decoder" if len(findings.backbones) > 1 else "Method / decoder"
    text_axes.text(text_lefts[0], -1, key, weight="bold")

    differences = [Score(0.0), *(findings.differences.get(row, Score()) for row in rows[1:])]
    reference = "(selected)" if findings.nested else "recommended"
    for left, title, estimates in (
        (labels_width, f"Test {term(metric).name} (95% CI)", scores),
        (differences_left, f"Difference from {reference}", differences),
    ):
        text_axes.text(left, -1, title, weight="bold")
        _plot_intervals(add_axes(figure, left, 0.3, plot_width, height), estimates, colours, metric)
    return figure


def _plot_intervals(
    axes: Axes, scores: Sequence[Score], colours: Sequence[str], metric: str
) -> None:
    """Draw estimates with their intervals, and a dashed reference line through the first."""
    values, _, lows, highs = np.array(scores).T
    positions = np.arange(len(scores))
    if math.isfinite(values[0]):
        axes.axvline(values[0], color=ACCENT, linewidth=0.7, linestyle=(0, (3, 3)))
    axes.hlines(positions, lows, highs, colors=colours, linewidth=1.2)
    axes.scatter(values, positions, c=colours, s=18, linewidths=0, zorder=3)
    axes.set(ylim=(len(scores) - 0.5, -0.5), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
    if term(metric).is_percentage:
        axes.xaxis.set_major_formatter(PercentFormatter(1))


def _forest_caption(findings: Findings, rows: Sequence[Combination]) -> str:
    shown = "Each method's best decoder"
    if findings.paper_rows:
        shown = "The framework paper's rows and each method's best decoder"
    limit = f" (the first {len(rows)})" if len(rows) < len(findings.leading) else ""
    direction = "Lower" if findings.metric in LOWER_IS_BETTER else "Higher"
    return (
        f"{shown}, in order of validation score{limit}. Scores are from the test "
        f"set{findings.ensemble_clause}{findings.mean_clause}. {direction} is better. On the "
        f"right, paired differences from {findings.subject}, with 95% intervals corrected for "
        "their number: one that holds zero is not distinguishable."
    )
