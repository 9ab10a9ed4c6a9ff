"""Explain a series by its variables over time: make each typical for a period, and grade again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from stairwise._inputs.base import Values
from stairwise._inputs.evidence import Columns, Evidence, Measured, Timeline
from stairwise._inputs.explanation import Explainer, Scorer, ablation_effects
from stairwise._inputs.series.values import SeriesValues
from stairwise._inputs.table.encoder import match_names
from stairwise._inputs.table.explanation import TableExplainer, shuffle_column

MOST_PERIODS = 6
# Removing measurements would hardly show, as GRU-D carries the last value forward.
METHOD = (
    "Each weight is how far the expected rank falls when a variable's measurements in one period "
    "are replaced by its training median. The times of measurement stay as they are."
)
STATIC_METHOD = (
    "Each column's weight is how far the expected rank falls when its number is replaced by the "
    "training median, or its category is left out."
)


@dataclass(frozen=True)
class SeriesExplainer(Explainer):
    """`config` is that of a `SeriesEncoder`."""

    config: dict[str, Any]

    def explain(self, values: Values, scorer: Scorer) -> Iterator[list[Evidence]]:
        series = cast(SeriesValues, values)
        for position in range(len(series)):
            yield self._explain_case(series.select(np.array([position])), scorer)

    def shufflers(self, values: Values) -> dict[str, Callable[[np.ndarray], Values]]:
        series = cast(SeriesValues, values)
        names, known = series.events.variables, self._known_variables(series)
        shufflers: dict[str, Callable[[np.ndarray], Values]] = {}
        for code in np.flatnonzero(known >= 0).tolist():
            label = f"{names[code]} (over time)"
            shufflers[label] = partial(_shuffle_variable, series, code)
        for name in series.static.columns:
            shufflers[name] = partial(_shuffle_static, series, name)
        return shufflers

    def _explain_case(self, case: SeriesValues, scorer: Scorer) -> list[Evidence]:
        variables, static = self.config["variables"], TableExplainer(self.config["static"])
        variable = self._known_variables(case)[case.events.records["variable"]]
        records, variable = case.events.records[variable >= 0], variable[variable >= 0]
        case = replace(
            case, events=replace(case.events, records=records, counts=np.array([len(records)]))
        )
        edges, period = self._periods(records["time"])
        cells, part = np.unique(variable * MOST_PERIODS + period, return_inverse=True)
        medians = np.array([each["centre"] for each in variables])[variable]

        def ranks(kept: np.ndarray) -> np.ndarray:
            events = case.events.select(np.zeros(len(kept), int))
            events.records["value"] = np.where(kept[:, part], records["value"], medians).ravel()
            columns = static.variants(case.static, kept[:, len(cells) :])
            return scorer.ranks(SeriesValues(events, columns))

        weights = ablation_effects(ranks, len(cells) + len(case.static.columns))
        measured = []
        for index, cell in enumerate(cells.tolist()):
            numbers = records["value"][part == index]
            name, mean = variables[cell // MOST_PERIODS]["name"], numbers.mean(dtype=float)
            measured.append(Measured(name, cell % MOST_PERIODS, len(numbers), float(f"{mean:.6g}")))
        over_time, of_columns = np.split(weights, [len(cells)], axis=1)
        evidence: list[Evidence] = [
            Timeline(over_time, METHOD, measured, edges, self.config["timestamps"])
        ]
        if case.static.columns:
            evidence.append(Columns(of_columns, STATIC_METHOD, static.cells(case.static, 0)))
        return evidence

    def _known_variables(self, series: SeriesValues) -> np.ndarray:
        """For each variable of the events, its position among the encoder's, or -1."""
        known = [variable["name"] for variable in self.config["variables"]]
        return match_names(list(series.events.variables), known)

    def _periods(self, times: np.ndarray) -> tuple[list[float], np.ndarray]:
        """Join the encoder's time bins into periods. Return their edges, and each time's period."""
        first, width, steps = (self.config["bins"][key] for key in ("first", "width", "steps"))
        length = math.ceil(steps / MOST_PERIODS)
        ends = [*range(0, steps, length), steps]
        position = ((times - first) / np.float64(width)).round(4)
        edges = [float(f"{first + width * end:.10g}") for end in ends]
        return edges, np.searchsorted(ends[1:-1], position)


def _shuffle_static(series: SeriesValues, name: str, order: np.ndarray) -> SeriesValues:
    return replace(series, static=shuffle_column(series.static, name, order))


def _shuffle_variable(series: SeriesValues, code: int, order: np.ndarray) -> SeriesValues:
    """Give each case another case's measurements of one variable, with their times."""
    own, others = series.events, series.events.select(order)
    stays, moves = own.records["variable"] != code, others.records["variable"] == code
    records = np.concatenate([own.records[stays], others.records[moves]])
    owners = np.concatenate([own.owners[stays], others.owners[moves]])
    records = records[np.lexsort((records["time"], owners))]
    counts = np.bincount(owners, minlength=len(series))
    return replace(series, events=replace(own, records=records, counts=counts))
