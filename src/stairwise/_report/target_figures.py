"""Figures of the recommended model on one target: confusions, reliability and coverage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from stairwise._report.drawing import (
    ACCENT,
    FAINT,
    INK,
    MUTED,
    WARM,
    Drawing,
    finish,
    panel,
    short,
    text_inches,
)
from stairwise._report.selection import Findings
from stairwise._report.terms import number, percent, row_noun

SIDE = 2.3  # inches, of a plot of a few levels
MOST_LEVELS_WITH_COUNTS = 25
MOST_THRESHOLDS = 6
SPARSE = 14  # cases in a bin of the reliability plot
_SHADES = LinearSegmentedColormap.from_list("shades", ["#f7fafc", ACCENT])
_TICKS = [0, 0.25, 0.5, 0.75, 1]


def confusion(found: Findings, target: str) -> Drawing:
    counts = np.array(found.confusion(found.recommended, target))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    labels = [short(level) for level in found.levels[target]]
    cell = max(text_inches([f"{counts.max():,}"]) + 0.06, 0.22)
    side = min(max(SIDE, cell * len(labels)), 8.0)
    axes = _by_level(labels, side, side, left=text_inches(labels) + 0.42)
    edges = np.arange(len(labels) + 1) - 0.5
    mesh = axes.pcolormesh(edges, edges, shares, cmap=_SHADES, vmin=0, vmax=1)
    if len(labels) > MOST_LEVELS_WITH_COUNTS:
        mesh.set_rasterized(True)  # as shapes, so many cells would take megabytes
    else:
        mesh.set(edgecolor="white", linewidth=0.5)
        for truth, given in np.argwhere((counts > 0) | (len(labels) <= 10)):
            colour = "white" if shares[truth, given] > 0.62 else INK
            text = f"{counts[truth, given]:,}"
            axes.text(given, truth, text, ha="center", va="center_baseline", color=colour)
    axes.set_yticks(*_thinned(labels))
    axes.set(xlabel="Predicted level", ylabel="True level", ylim=(edges[-1], edges[0]))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return _finish(
        axes,
        f"confusion-{target}",
        f"Confusion matrix for {target}: counts of test {row_noun(found.settings)}s, shaded by "
        "their share of the true level.",
    )


def reliability(found: Findings, target: str) -> Drawing:
    bins = found.study.table("reliability")
    bins = bins[bins["target"] == target]
    present = [level for level in found.levels[target] if level in set(bins["threshold"])]
    picks = np.linspace(0, len(present) - 1, min(len(present), MOST_THRESHOLDS)).round()
    shown = [present[int(pick)] for pick in picks]
    labels = [f"≥ {short(level)}" for level in shown]
    axes = panel(Figure(figsize=(SIDE + 0.75, SIDE + 0.6)), 0.6, 0.5, SIDE, SIDE)
    axes.plot([0, 1], [0, 1], color=FAINT, linewidth=1.5)
    colours = matplotlib.colormaps["viridis"](np.linspace(0.05, 0.8, len(shown)))
    for level, label, colour in zip(shown, labels, colours, strict=True):
        part = _pooled(bins[bins["threshold"] == level].sort_values("predicted"))
        axes.plot(part["predicted"], part["observed"], color=colour, linewidth=1, label=label)
        areas = 4 + 45 * np.sqrt((part["count"] / bins["count"].max()).clip(upper=1))
        axes.scatter(part["predicted"], part["observed"], areas, color=colour, linewidths=0)
    axes.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), xticks=_TICKS, yticks=_TICKS)
    axes.set(xlabel="Predicted probability", ylabel="Observed frequency")
    if shown:
        axes.legend(loc="lower right", borderpad=0, handlelength=1, labelspacing=0.2, fontsize=8)
    some = f", for {len(shown)} of {len(present)} thresholds" * (len(shown) < len(present))
    return _finish(
        axes,
        f"reliability-{target}",
        f"Reliability for {target}: the probability of at least each level{some}. "
        "It is well calibrated where it follows the diagonal. Larger dots hold more cases.",
    )


def _pooled(bins: pd.DataFrame) -> pd.DataFrame:
    """Join sparse bins to their neighbours, or a small test set would draw only noise."""
    counts = bins["count"].to_numpy()
    sparse = min(SPARSE, counts.sum() // 4)
    pools, pool, held = [], 0, 0
    for position, count in enumerate(counts):
        if min(held, counts[position:].sum()) > sparse:
            pool, held = pool + 1, 0
        pools.append(pool)
        held += count
    totals = np.bincount(pools, counts)
    means = {x: np.bincount(pools, counts * bins[x]) / totals for x in ("predicted", "observed")}
    return pd.DataFrame({**means, "count": totals})


def coverage(found: Findings, target: str) -> Drawing:
    levels, row, aim = found.levels[target], found.recommended, found.settings.coverage
    value, _, low, high = np.array([found.score(row, f"coverage:{x}", target) for x in levels]).T
    width = min(max(SIDE, 0.22 * len(levels)), 5.0)
    axes = _by_level([short(level) for level in levels], width, SIDE, left=0.65)
    axes.axhline(aim, color=WARM, linewidth=0.9, linestyle=(0, (4, 3)))
    axes.vlines(range(len(levels)), low, high, color=MUTED, linewidth=1.2)
    axes.plot(value, "o", color=ACCENT, markersize=5)
    axes.set_yticks(_TICKS, [percent(tick) for tick in _TICKS])
    axes.set(xlabel="True level", ylabel="Coverage", ylim=(-0.04, 1.04))
    measured = number(found.score(row, "coverage", target).value, "coverage")
    return _finish(
        axes,
        f"coverage-{target}",
        f"Coverage for {target}: how often the interval of levels holds the truth, with 95% CI. "
        f"The dashed aim of {percent(aim)} is for all levels together, where it is {measured}.",
    )


def _by_level(labels: Sequence[str], width: float, height: float, *, left: float) -> Axes:
    """Axes with the levels along the bottom, upright where they would not fit side by side."""
    ticks, names = _thinned(labels)
    upright = text_inches(names) + 0.04 > width / len(names)
    bottom = 0.5 + upright * (text_inches(names) - 0.1)
    figure = Figure(figsize=(left + width + 0.1, bottom + height + 0.1))
    axes = panel(figure, left, bottom, width, height)
    axes.set_xticks(ticks, names, rotation=90 * upright)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    return axes


def _thinned(labels: Sequence[str]) -> tuple[range, Sequence[str]]:
    step = -(-len(labels) // MOST_LEVELS_WITH_COUNTS)
    return range(0, len(labels), step), labels[::step]


def _finish(axes: Axes, name: str, caption: str) -> Drawing:
    return finish(cast(Figure, axes.figure), name, caption)
