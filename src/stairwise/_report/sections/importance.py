"""Which columns matter: the rise in the error when each is shuffled."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stairwise._report.blocks import Block, Foldout, Panel, Paragraph, Table, TableColumn
from stairwise._report.drawing import (
    ACCENT,
    MUTED,
    ROW_HEIGHT,
    add_axes,
    shorten,
    text_width,
    to_drawing,
)
from stairwise._report.findings import Findings
from stairwise._report.formatting import Score, counted, with_interval
from stairwise._report.sections.base import Section
from stairwise._report.table_columns import name_column, score_data

DRAWN_COLUMNS = 15


def build(findings: Findings) -> Iterator[Block]:
    table = findings.study.table("importance").dropna(subset="value")
    if table.empty:
        return
    count = int(table["cases"].iloc[0])
    cases = counted(count, f"test {findings.row_noun}")
    if findings.nested:
        cases = f"{counted(count, findings.row_noun)}, each graded by the fold that left it out"
    yield Paragraph(
        f"Each column in turn was shuffled among {cases}. The further the saved model's expected "
        "rank then lies from the label, the more the model relies on that column. This is no "
        "evidence of a cause. Columns that carry the same information stand in for each other, so "
        "each may look unimportant."
    )
    drawings, tables = [], []
    for target in findings.targets:
        own = table[table["target"] == target]
        if own.empty:
            continue
        caption = f"Permutation importance for {target}, with 95% intervals."
        tables.append(_table(own, f"importance-{target}", caption))
        if len(own) > DRAWN_COLUMNS:
            caption += f" These are the first {DRAWN_COLUMNS} of {len(own)} columns."
        drawings.append(to_drawing(_bars(own[:DRAWN_COLUMNS]), f"importance-{target}", caption))
    yield Panel("side-by-side", drawings)
    yield Foldout("Every column's importance", tables, printed=False)


def _table(own: pd.DataFrame, name: str, caption: str) -> Table:
    estimates = own[["value", "low", "high"]].to_numpy()
    scores = [Score(value, low=low, high=high) for value, low, high in estimates]
    cells = [with_interval(score, "mae") for score in scores]
    rise = TableColumn("Rise in error, in levels", cells, score_data(scores))
    return Table(name, caption, [name_column("Column", own["column"].tolist()), rise])


def _bars(own: pd.DataFrame) -> Figure:
    labels = [shorten(name, 26) for name in own["column"]]
    left, width, height = text_width(labels) + 0.2, 2.6, ROW_HEIGHT * (len(own) + 0.5)
    figure = Figure(figsize=(left + width + 0.25, height + 0.6))
    axes, places = add_axes(figure, left, 0.5, width, height), np.arange(len(own))
    axes.barh(places, own["value"], height=0.65, color=ACCENT, alpha=0.35)
    axes.hlines(places, own["low"], own["high"], color=ACCENT, linewidth=1.2)
    axes.axvline(0, color=MUTED, linewidth=0.6)
    axes.set_yticks(places, labels)
    axes.set_ylim(len(own) - 0.3, -0.7)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set_xlabel("Rise in mean absolute error, in levels")
    return figure


IMPORTANCE = Section("importance", "Which columns matter", "Columns", ("importance",), build)
