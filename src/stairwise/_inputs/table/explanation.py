"""Explain a row by its columns: Shapley values, measured from a typical training row."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from stairwise._inputs.base import Values
from stairwise._inputs.evidence import Cell, Columns, Evidence
from stairwise._inputs.explanation import Explainer, Scorer, shapley_values
from stairwise._inputs.table.values import Feature, TableValues

CELLS_AT_ONCE = 2048
METHOD = (
    "Each weight is a column's Shapley value: its share of the difference between this row and a "
    "reference row, which has the training median of every number and no category."
)


@dataclass(frozen=True)
class TableExplainer(Explainer):
    """`description` is the config of a `TableEncoder`."""

    description: dict[str, Any]

    def explain(self, values: Values, scorer: Scorer) -> Iterator[list[Evidence]]:
        table = cast(TableValues, values)
        step = max(CELLS_AT_ONCE // len(table.columns), 1)
        for start in range(0, len(table), step):
            rows = table.select(np.arange(start, min(start + step, len(table))))
            for row, weights in enumerate(self._shares(rows, scorer)):
                yield [Columns(weights, METHOD, self.cells(rows, row))]

    def shufflers(self, values: Values) -> dict[str, Callable[[np.ndarray], Values]]:
        table = cast(TableValues, values)
        return {name: partial(shuffle_column, table, name) for name in table.columns}

    def variants(self, table: TableValues, kept: np.ndarray) -> TableValues:
        """Repeat the rows in turn, with the reference value wherever a column is not kept."""
        repeated = table.select(np.arange(len(kept)) % len(table))
        medians, columns = self._medians(), {}
        for (name, column), keep in zip(repeated.columns.items(), kept.T, strict=True):
            if name in medians:
                columns[name] = Feature.of_numbers(np.where(keep, column.numbers, medians[name]))
            else:
                cells = np.where(keep, np.asarray(column.names, dtype=object), "")
                columns[name] = replace(column, names=pd.Categorical(cells.astype(object)))
        return replace(repeated, columns=columns)

    def cells(self, table: TableValues, row: int) -> list[Cell]:
        medians = self._medians()
        return [
            Cell(name, _spell(column.numbers[row]), _spell(medians[name]))
            if name in medians
            else Cell(name, str(column.names[row]), "")
            for name, column in table.columns.items()
        ]

    def _shares(self, table: TableValues, scorer: Scorer) -> np.ndarray:
        return shapley_values(
            lambda kept: scorer.ranks(self.variants(table, kept)), len(table), len(table.columns)
        )

    def _medians(self) -> dict[str, float]:
        return {column["name"]: column["centre"] for column in self.description["numbers"]}


def shuffle_column(table: TableValues, name: str, order: np.ndarray) -> TableValues:
    return replace(table, columns=table.columns | {name: table.columns[name].select(order)})


def _spell(number: float) -> str:
    return "" if np.isnan(number) else f"{number:.10g}"
