"""Figures that set rows side by side: the forest plot, changes of place, learning curves."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stairwise._ordinal.decoders.registry import PAPER_DECODERS
from stairwise._ordinal.metrics import KAPPAS, LOWER_IS_BETTER
from stairwise._report.drawing import (
    ACCENT,
    FAINT,
    INK,
    MUTED,
    PALE_ACCENT,
    PALETTE,
    WARM,
    Drawing,
    finish,
    panel,
    short,
    text_inches,
)
from stairwise._report.selection import Findings, places
from stairwise._report.tables import averaged, ensembled, subject
from stairwise._report.terms import Score, capital, term, with_interval
from stairwise._study.tables import Row

MOST_FOREST_ROWS = 40
LINE = 0.205  # inches from one row to the next
VERDICT_COLOURS = {"recommended": ACCENT, "not distinguishable": INK, "better": WARM}


def forest(found: Findings) -> Drawing:
    rows, metric = found.leading[:MOST_FOREST_ROWS], found.metric
    labels = [short(found.label(row), 56) for row in rows]
    scores = [found.score(row, metric) for row in rows]
    figures = [with_interval(score, metric) for score in scores]
    verdicts = [found.verdict(row) for row in rows]
    colours = [VERDICT_COLOURS.get(verdict, MUTED) for verdict in verdicts]

    left = max(1.08 * text_inches(labels), 1.3) + 0.2
    middle, height = text_inches(figures) + 0.3, LINE * len(rows)
    plot = max((9.4 - left - middle - 1.3) / 2, 1.7)
    figure = Figure(figsize=(left + 2 * plot + middle + 1.3, height + 0.62))
    page = panel(figure, 0, 0.3, figure.get_figwidth(), height)
    page.set(xlim=(0, figure.get_figwidth()), ylim=(len(rows) - 0.5, -0.5))
    page.set_axis_off()
    page.axhspan(-0.5, 0.5, color=PALE_ACCENT, linewidth=0)
    starts = (0.06, left + plot + 0.1, left + 2 * plot + middle + 0.1)
    for line, texts in enumerate(zip(labels, figures, verdicts, strict=True)):
        weight = "normal" if line else "bold"
        for start, text in zip(starts, texts, strict=True):
            page.text(start, line, text, va="center", color=colours[line], weight=weight)
    titles = {
        starts[0]: "Backbone / " * (len(found.backbones) > 1) + "method / decoder",
        left: f"Test {term(metric).name} (95% CI)",
        left + plot + middle: f"Difference from {'(selected)' if found.nested else 'recommended'}",
    }
    for start, title in titles.items():
        page.text(start, -1.0, capital(title), weight="bold")

    gaps = [Score(0.0), *(found.differences.get(row, Score()) for row in rows[1:])]
    for start, values in ((left, scores), (left + plot + middle, gaps)):
        _whiskers(panel(figure, start, 0.3, plot, height), values, colours, metric)

    shown = "The framework paper's rows and each method's best decoder"
    if not any(row.decoder in PAPER_DECODERS for row in rows):
        shown = "Each method's best decoder"
    cut = f" (the first {len(rows)})" if len(rows) < len(found.leading) else ""
    direction = "Lower" if metric in LOWER_IS_BETTER else "Higher"
    return finish(
        figure,
        "forest",
        f"{shown}, in order of validation score{cut}. Scores are from the test "
        f"set{ensembled(found)}{averaged(found)}. {direction} is better. On the right, paired "
        f"differences from {subject(found)}, with 95% intervals corrected for their number: one "
        "that holds zero is not distinguishable.",
    )


def _whiskers(axes: Axes, scores: Sequence[Score], colours: Sequence[str], metric: str) -> None:
    """Points with their intervals, and a guide through the first."""
    value, _, low, high = np.array(scores).T
    lines = np.arange(len(scores))
    if math.isfinite(value[0]):
        axes.axvline(value[0], color=ACCENT, linewidth=0.7, linestyle=(0, (3, 3)))
    axes.hlines(lines, low, high, colors=colours, linewidth=1.2)
    axes.scatter(value, lines, c=colours, s=18, linewidths=0, zorder=3)
    axes.set(ylim=(len(scores) - 0.5, -0.5), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
    if term(metric).share:
        axes.xaxis.set_major_formatter(PercentFormatter(1))


def across_weightings(found: Findings, backbone: str) -> Drawing:
    rows = found.compared(backbone)
    columns = {capital(term(metric).name): _places(found, rows, metric) for metric in KAPPAS}
    return finish(
        _changes_of_place(found, columns),
        f"places-{backbone}",
        f"How the places in the table for {backbone} change with the weighting of kappa. A colour "
        "is a method. Dashed lines are the framework paper's own decoders.",
    )


def across_backbones(found: Findings) -> Drawing:
    columns = {
        backbone: _places(found, found.compared(backbone), found.metric)
        for backbone in found.backbones
    }
    return finish(
        _changes_of_place(found, columns),
        "places-backbones",
        f"How the places by {term(found.metric).name} change between the backbones' tables.",
    )


def _places(found: Findings, rows: Sequence[Row], metric: str) -> dict[tuple[str, str], int]:
    ranking = places([found.score(row, metric, scope="single").value for row in rows], metric)
    return {(r.method, r.decoder): place for r, place in zip(rows, ranking, strict=True) if place}


def _changes_of_place(
    found: Findings, columns: Mapping[str, Mapping[tuple[str, str], int]]
) -> Figure:
    pairs = list(dict.fromkeys(pair for column in columns.values() for pair in column))
    methods = list(dict.fromkeys(row.method for row in found.combinations))
    labels = {pair: short(" / ".join(pair), 44) for pair in pairs}
    count, last = max(len(pairs), 1), len(columns) - 1
    margin = 1.08 * text_inches(["", *labels.values()]) + 0.1
    plot = max(9.4 - 2 * margin, 1.3 * len(columns))
    figure = Figure(figsize=(2 * margin + plot, LINE * count + 0.4))
    axes = panel(figure, margin, 0.05, plot, LINE * count)
    reach = 0.08 * last
    axes.set(xlim=(-reach, last + reach), ylim=(count + 0.5, 0.5))
    axes.set_axis_off()
    for step, title in enumerate(columns):
        axes.axvline(step, color=FAINT, linewidth=0.8, zorder=0)
        axes.text(step, 0.0, short(title, 24), ha="center", weight="bold")

    # Rows that share a place still get a line each for their names.
    first, *_, final = columns.values()
    slots = [sorted(pairs, key=lambda pair: end.get(pair, count + 1)) for end in (first, final)]
    for pair in pairs:
        colour = PALETTE[methods.index(pair[0]) % len(PALETTE)]
        chosen = pair == found.saved[1:]
        path = [column.get(pair, math.nan) for column in columns.values()]
        left, right = (slot.index(pair) + 1 for slot in slots)
        axes.plot(
            [-reach, *range(len(path)), last + reach],
            [left, *path, right],
            color=colour,
            linewidth=2.4 if chosen else 1.1,
            linestyle=(0, (4, 2)) if pair[1] in PAPER_DECODERS else "-",
            marker="o",
            markersize=11.5,
            markevery=slice(1, -1),
            markerfacecolor="white",
        )
        weight = "bold" if chosen else "normal"
        for x, y, side in ((-1.15 * reach, left, "right"), (last + 1.15 * reach, right, "left")):
            axes.text(x, y, labels[pair], ha=side, va="center", color=colour, weight=weight)
    for step, column in enumerate(columns.values()):
        for place in sorted(set(column.values())):
            axes.text(step, place, str(place), ha="center", va="center_baseline", size=7)
    return figure


def learning_curves(found: Findings, backbone: str) -> Drawing | None:
    curves = found.study.table("curves")
    curves = curves[curves["backbone"] == backbone]
    if curves.empty:
        return None
    # The lowest outer number is that of the trainings behind model/.
    curves = curves[(curves["outer"] == curves["outer"].min()) & (curves["repeat"] == 0)]
    methods = curves.groupby("method", sort=False)
    across = min(len(methods), 3 if len(methods) in (5, 6, 9) else 4)
    down = math.ceil(len(methods) / across)
    width, height = min(9.2 / across, 3.6), 1.75
    figure = Figure(figsize=(width * across, height * down + 0.2))
    for index, (method, trainings) in enumerate(methods):
        line, column = divmod(index, across)
        bottom = height * (down - 1 - line) + 0.5
        axes = panel(figure, width * column + 0.6, bottom, width - 0.8, height - 0.6)
        folds = [fold for _, fold in trainings.groupby("fold")]
        for loss, colour in (("train_loss", MUTED), ("val_loss", ACCENT)):
            paths = [fold[["epoch", loss]].to_numpy(float) for fold in folds]
            axes.add_collection(LineCollection(paths, colors=colour, linewidths=0.9, alpha=0.8))
            axes.plot(*np.array([path[-1] for path in paths]).T, ".", color=colour, markersize=4)
        axes.set_title(short(str(method), 30), loc="left")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        if index + across >= len(methods):
            axes.set_xlabel("Epoch")
    return finish(
        figure,
        f"learning-curves-{backbone}",
        f"Loss by epoch on {backbone}: grey on training rows, blue on validation rows, with a "
        f"pair of lines per fold{' of the final refit' * found.nested}"
        f"{' (first seed)' * (found.settings.repeats > 1)}. Each method has a loss of its own, so "
        "heights do not compare between panels.",
    )
