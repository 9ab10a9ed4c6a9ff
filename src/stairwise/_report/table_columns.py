"""The kinds of column that the tables of several sections share."""

from collections.abc import Sequence

from stairwise._report.blocks import TableColumn
from stairwise._report.formatting import Score, with_interval
from stairwise._report.glossary import term

DASH = "–"


def name_column(title: str, names: Sequence[str]) -> TableColumn:
    return TableColumn(title, names, {title.lower(): names}, "name")


def count_column(title: str, counts: Sequence[int], csv_name: str) -> TableColumn:
    return TableColumn(title, [f"{count:,}" for count in counts], {csv_name: counts})


def score_column(metric: str, scores: Sequence[Score]) -> TableColumn:
    """Estimates of one metric, each above its confidence interval."""
    cells = [with_interval(score, metric) for score in scores]
    return TableColumn(term(metric).title, cells, score_data(scores, metric), "stacked")


def score_data(
    scores: Sequence[Score], name: str = "", fields: Sequence[str] = ("low", "high")
) -> dict[str, list[float]]:
    """The CSV columns of some scores: their values, and then the given fields.

    >>> score_data([Score(0.5, low=0.4, high=0.6)], "mae")
    {'mae': [0.5], 'mae low': [0.4], 'mae high': [0.6]}
    """
    data = {name or "value": [score.value for score in scores]}
    for field in fields:
        data[f"{name} {field}".strip()] = [getattr(score, field) for score in scores]
    return data
