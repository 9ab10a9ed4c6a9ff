"""Look up the figures of a saved table, and set them in columns with their intervals and n/N."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from stairwise._ordinal.metrics import LOWER_IS_BETTER
from stairwise._report.blocks import TableColumn
from stairwise._report.formatting import Score, with_interval
from stairwise._report.table_columns import DASH, score_data


class Line(NamedTuple):
    """One line of a saved table: a score, and the counts behind it if it is a proportion."""

    score: Score = Score()
    numerator: float = math.nan
    denominator: float = math.nan

    @property
    def fraction(self) -> str:
        return f"{self.numerator:,.0f}/{self.denominator:,.0f}" if self.denominator > 0 else ""


class Lookup:
    """A table's figures by the values of its `keys`. A figure that it lacks is undefined.

    `fields` names the columns of the value and of the two ends of its interval.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        keys: Sequence[str],
        fields: Sequence[str] = ("value", "low", "high"),
    ) -> None:
        numbers = table[[*fields, "numerator", "denominator"]].astype(float).to_numpy().tolist()
        names = table[list(keys)].itertuples(index=False, name=None)
        self._lines = {
            key: Line(Score(value, low=low, high=high), *counts)
            for key, (value, low, high, *counts) in zip(names, numbers, strict=True)
        }

    def get(self, *key: str) -> Line:
        return self._lines.get(key, Line())


def estimate_column(
    title: str, metric: str, lines: Sequence[Line], *, signed: bool = False
) -> TableColumn:
    """Set each estimate above its interval. A proportion starts with its n/N."""
    cells = []
    for line in lines:
        text = with_interval(line.score, metric, signed=signed)
        if math.isnan(line.score.value):
            text = DASH
        elif line.fraction and not signed:
            text = f"{line.fraction} = {text}"
        cells.append(text)
    name = title.lower()
    data = score_data([line.score for line in lines], name)
    if not signed and any(line.fraction for line in lines):
        data[f"{name} numerator"] = [line.numerator for line in lines]
        data[f"{name} denominator"] = [line.denominator for line in lines]
    return TableColumn(title, cells, data, "stacked")


def paired_verdict(gap: Score, metric: str, rival: str) -> str:
    """Say what the interval of a paired difference, the model minus its rival, shows."""
    if math.isnan(gap.low):
        return "The difference has no interval, so nothing can be concluded from it."
    if gap.low <= 0 <= gap.high:
        return "These data do not tell the two apart, which does not show that they are equal."
    is_better = (gap.high < 0) == (metric in LOWER_IS_BETTER)
    return f"The model is {'better' if is_better else 'worse'} than {rival}."
