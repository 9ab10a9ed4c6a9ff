"""Figures of the recommended model on one target: confusions, reliability and coverage."""

import math
from collections.abc import Sequence

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from stairwise._report.blocks import Drawing
from stairwise._report.drawing import (
    ACCENT,
    FAINT,
    INK,
    MUTED,
    WARM,
    add_axes,
    shorten,
    text_width,
    to_drawing,
)
from stairwise._report.findings import Findings
from stairwise._report.formatting import number, percent

SIDE = 2.3  # The side of a plot with few levels, in inches.
MAX_LABELLED_LEVELS = 25
MAX_THRESHOLDS = 6
SPARSE_BIN = 14  # A bin of the reliability plot with no more cases than this is merged.
_SHADES = LinearSegmentedColormap.from_list("shades", ["#f7fafc", ACCENT])
_TICKS = [0, 0.25, 0.5, 0.75, 1]


def confusion(findings: Findings, target: str) -> Drawing:
    counts = findings.confusion(findings.recommended, target)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    labels = [shorten(level) for level in findings.levels[target]]
    cell = max(text_width([f"{counts.max():,}"]) + 0.06, 0.22)
    side = min(max(SIDE, cell * len(labels)), 8.0)
    figure, axes = _level_axes(labels, side, side, left=text_width(labels) + 0.42)
    edges = np.arange(len(labels) + 1) - 0.5
    mesh = axes.pcolormesh(edges, edges, shares, cmap=_SHADES, vmin=0, vmax=1)
    if len(labels) > MAX_LABELLED_LEVELS:
        mesh.set_rasterized(True)  # As vector shapes, so many cells would take megabytes.
    else:
        mesh.set(edgecolor="white", linewidth=0.5)
        for truth, predicted in np.argwhere((counts > 0) | (len(labels) <= 10)):
            colour = "white" if shares[truth, predicted] > 0.62 else INK
            text = f"{counts[truth, predicted]:,}"
            axes.text(predicted, truth, text, ha="center", va="center_baseline", color=colour)
    axes.set_yticks(*_level_ticks(labels))
    axes.set(xlabel="Predicted level", ylabel="True level", ylim=(edges[-1], edges[0]))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    caption = (
        f"Confusion matrix for {target}: counts of test {findings.row_noun}s, shaded by their "
        "share of the true level."
    )
    return to_drawing(figure, f"confusion-{target}", caption)


def reliability(findings: Findings, target: str) -> Drawing:
    bins = findings.study.table("reliability")
    bins = bins[bins["target"] == target]
    present = [level for level in findings.levels[target] if level in set(bins["threshold"])]
    picks = np.linspace(0, len(present) - 1, min(len(present), MAX_THRESHOLDS)).round()
    shown = [present[int(pick)] for pick in picks]
    labels = [f"≥ {shorten(level)}" for level in shown]
    figure = Figure(figsize=(SIDE + 0.75, SIDE + 0.6))
    axes = add_axes(figure, 0.6, 0.5, SIDE, SIDE)
    axes.plot([0, 1], [0, 1], color=FAINT, linewidth=1.5)
    colours = matplotlib.colormaps["viridis"](np.linspace(0.05, 0.8, len(shown)))
    for level, label, colour in zip(shown, labels, colours, strict=True):
        part = _merge_sparse_bins(bins[bins["threshold"] == level].sort_values("predicted"))
        axes.plot(part["predicted"], part["observed"], color=colour, linewidth=1, label=label)
        areas = 4 + 45 * np.sqrt((part["count"] / bins["count"].max()).clip(upper=1))
        axes.scatter(part["predicted"], part["observed"], areas, color=colour, linewidths=0)
    axes.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), xticks=_TICKS, yticks=_TICKS)
    axes.set(xlabel="Predicted probability", ylabel="Observed frequency")
    if shown:
        axes.legend(loc="lower right", borderpad=0, handlelength=1, labelspacing=0.2, fontsize=8)
    subset = f", for {len(shown)} of {len(present)} thresholds" if shown != present else ""
    caption = (
        f"Reliability for {target}: the probability of at least each level{subset}. "
        "It is well calibrated where it follows the diagonal. Larger dots hold more cases."
    )
    return to_drawing(figure, f"reliability-{target}", caption)


def _merge_sparse_bins(bins: pd.DataFrame) -> pd.DataFrame:
    """Merge sparse bins with their neighbours, so that a small test set does not plot as noise."""
    counts = bins["count"].to_numpy()
    sparse = min(SPARSE_BIN, counts.sum() // 4)
    pools, pool, pool_size = [], 0, 0
    for position, count in enumerate(counts):
        if min(pool_size, counts[position:].sum()) > sparse:
            pool, pool_size = pool + 1, 0
        pools.append(pool)
        pool_size += count
    totals = np.bincount(pools, counts)
    means = {x: np.bincount(pools, counts * bins[x]) / totals for x in ("predicted", "observed")}
    return pd.DataFrame({**means, "count": totals})


def coverage(findings: Findings, target: str) -> Drawing:
    levels, aim = findings.levels[target], findings.coverage
    value, _, low, high = np.array(findings.level_scores("coverage", target)).T
    width = min(max(SIDE, 0.22 * len(levels)), 5.0)
    figure, axes = _level_axes([shorten(level) for level in levels], width, SIDE, left=0.65)
    axes.axhline(aim, color=WARM, linewidth=0.9, linestyle=(0, (4, 3)))
    axes.vlines(range(len(levels)), low, high, color=MUTED, linewidth=1.2)
    axes.plot(value, "o", color=ACCENT, markersize=5)
    axes.set_yticks(_TICKS, [percent(tick) for tick in _TICKS])
    axes.set(xlabel="True level", ylabel="Coverage", ylim=(-0.04, 1.04))
    measured = number(findings.score(findings.recommended, "coverage", target).value, "coverage")
    caption = (
        f"Coverage for {target}: how often the interval of levels holds the truth, with 95% CI. "
        f"The dashed aim of {percent(aim)} is for all levels together, where it is {measured}."
    )
    return to_drawing(figure, f"coverage-{target}", caption)


def _level_axes(
    labels: Sequence[str], width: float, height: float, *, left: float
) -> tuple[Figure, Axes]:
    """A plot with the levels along the bottom. Labels that would overlap are rotated."""
    ticks, names = _level_ticks(labels)
    rotated = text_width(names) + 0.04 > width / len(names)
    bottom = text_width(names) + 0.4 if rotated else 0.5
    figure = Figure(figsize=(left + width + 0.1, bottom + height + 0.1))
    axes = add_axes(figure, left, bottom, width, height)
    axes.set_xticks(ticks, names, rotation=90 if rotated else 0)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    return figure, axes


def _level_ticks(labels: Sequence[str]) -> tuple[range, Sequence[str]]:
    """Tick positions and their labels. A long scale has a tick only every few levels."""
    step = math.ceil(len(labels) / MAX_LABELLED_LEVELS)
    return range(0, len(labels), step), labels[::step]
