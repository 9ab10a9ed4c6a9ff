"""Figures of a model as a clinical test: ROC curves, decision curves and plots of intervals."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stairwise._report.blocks import Drawing
from stairwise._report.drawing import (
    ACCENT,
    FAINT,
    INK,
    MUTED,
    PALETTE,
    WARM,
    add_axes,
    shorten,
    text_width,
    to_drawing,
)
from stairwise._report.estimates import Lookup
from stairwise._report.formatting import Score
from stairwise._report.glossary import term

MAX_CURVES = 6
ROC_SIDE, PANEL_WIDTH, PANEL_HEIGHT, INTERVAL_WIDTH, INTERVAL_ROW = 3.0, 1.5, 1.25, 1.75, 0.23
_TICKS = [0, 0.25, 0.5, 0.75, 1]
_DASHED = (0, (4, 3))


def drawn_levels(levels: Sequence[str], flagged: str | None) -> list[str]:
    """Choose a few levels, evenly spaced. The level of an operating point is always one."""
    picks = np.linspace(0, len(levels) - 1, min(len(levels), MAX_CURVES)).round().astype(int)
    if flagged in levels:
        position = levels.index(flagged)
        picks[np.abs(picks - position).argmin()] = position
    return [levels[pick] for pick in picks]


def roc(
    target: str,
    curves: Mapping[str, pd.DataFrame],
    clinical: Lookup,
    operating_point: tuple[float, float] | None,
) -> Drawing:
    """Draw each level's curve. `operating_point` is the flag's sensitivity and specificity."""
    figure = Figure(figsize=(ROC_SIDE + 0.75, ROC_SIDE + 0.6))
    axes = add_axes(figure, 0.6, 0.5, ROC_SIDE, ROC_SIDE)
    axes.plot([0, 1], [0, 1], color=FAINT, linewidth=1.5)
    for (level, curve), colour in zip(curves.items(), PALETTE, strict=False):
        area, sensitivity, specificity = (
            clinical.get(target, level, metric).score.value
            for metric in ("auroc", "sensitivity", "specificity")
        )
        label = f"≥ {shorten(level)}, AUROC {area:.2f}"
        x, y = curve["false_positive_rate"], curve["sensitivity"]
        axes.plot(x, y, color=colour, linewidth=1.2, label=label)
        axes.plot(
            1 - specificity, sensitivity, "o", color=colour, markeredgecolor="white", zorder=3
        )
    caption = (
        f"ROC curves for {target}: the probability of at least each level. A dot marks the "
        "sensitivity and specificity of the grade that the model gives."
    )
    if operating_point:
        sensitivity, specificity = operating_point
        axes.plot(1 - specificity, sensitivity, "D", color=INK, label="Operating point", zorder=4)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xticks=_TICKS, yticks=_TICKS)
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
    axes.legend(loc="lower right", borderpad=0, handlelength=1, labelspacing=0.2, fontsize=8)
    return to_drawing(figure, f"roc-{target}", caption)


def decision_curves(target: str, curves: Mapping[str, pd.DataFrame]) -> Drawing:
    """Draw a panel per level, two in a row."""
    columns, rows = min(len(curves), 2), math.ceil(len(curves) / 2)
    width, height = PANEL_WIDTH + 0.5, PANEL_HEIGHT + 0.5
    figure = Figure(figsize=(columns * width + 0.3, rows * height + 0.2))
    for index, ((level, curve), colour) in enumerate(zip(curves.items(), PALETTE, strict=False)):
        row, column = divmod(index, 2)
        left, bottom = 0.65 + column * width, 0.45 + (rows - 1 - row) * height
        axes = add_axes(figure, left, bottom, PANEL_WIDTH, PANEL_HEIGHT)
        x = curve["probability"]
        axes.axhline(0, color=MUTED, linewidth=0.8)
        axes.plot(x, curve["treat_all"], color=MUTED, linewidth=0.9, linestyle=_DASHED)
        axes.fill_between(x, curve["low"], curve["high"], color=colour, alpha=0.18, linewidth=0)
        axes.plot(x, curve["value"], color=colour, linewidth=1.2)
        top = 1.1 * max(curve[["value", "high", "treat_all"]].max().max(), 0.01)
        axes.set(title=f"≥ {shorten(level)}", xlim=(0, 1), ylim=(-top / 4, top), xticks=_TICKS[::2])
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        if column == 0:
            axes.set_ylabel("Net benefit")
        if index >= len(curves) - columns:
            axes.set_xlabel("Threshold probability")
    caption = (
        f"Decision curves for {target}, with 95% CI. Acting on the model's probability helps where "
        "its curve lies above acting on every case (dashed) and on none (zero)."
    )
    return to_drawing(figure, f"decision-curves-{target}", caption)


def intervals(
    rows: Sequence[tuple[str, Score | None]],
    metric: str,
    *,
    line_at: float,
    axis_label: str,
    name: str,
    caption: str,
) -> Drawing:
    """Draw a forest plot. A row without a score is a heading."""
    labels = [shorten(label, 22) for label, _ in rows]
    left, height = text_width(labels, "bold") + 0.15, INTERVAL_ROW * len(rows)
    figure = Figure(figsize=(left + INTERVAL_WIDTH + 0.25, height + 0.6))
    axes = add_axes(figure, left, 0.5, INTERVAL_WIDTH, height)
    value, _, low, high = np.array([score or Score() for _, score in rows]).T
    axes.axvline(line_at, color=WARM, linewidth=0.9, linestyle=_DASHED)
    axes.hlines(range(len(rows)), low, high, color=MUTED, linewidth=1.2)
    axes.plot(value, range(len(rows)), "o", color=ACCENT, markersize=5)
    axes.set_yticks(range(len(rows)), labels)
    for tick, (_, score) in zip(axes.get_yticklabels(), rows, strict=True):
        if score is None:
            tick.set_fontweight("bold")
    axes.set(xlabel=axis_label, ylim=(len(rows) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if term(metric).is_percentage:
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    return to_drawing(figure, name, caption)
