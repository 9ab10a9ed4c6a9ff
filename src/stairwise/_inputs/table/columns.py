"""Table columns as network input: what is learned about them in training, and the encoding."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stairwise._errors import Problems, unknown
from stairwise._inputs.series.values import LARGEST
from stairwise._inputs.table.scaling import centre_and_spread, squash
from stairwise._inputs.table.values import HELD_NUMBERS, Column, TableInputs
from stairwise._spelling import fold

RAMPS = 8
MOST_CATEGORIES = 256


def describe_columns(training: TableInputs) -> dict[str, Any]:
    """All that the encoding needs, as JSON: the `numbers` and the `categories`, in input order."""
    numbers, categories = [], []
    for name, column in training.columns.items():
        if column.numeric:
            numbers.append({"name": name, **_describe_numbers(column.numbers)})
        else:
            counts = Counter(column.names)
            common = sorted(training.common_categories(name), key=lambda value: -counts[value])
            categories.append({"name": name, "values": sorted(common[:MOST_CATEGORIES])})
    return {"numbers": numbers, "categories": categories}


def _describe_numbers(numbers: np.ndarray) -> dict[str, Any]:
    known = numbers[~np.isnan(numbers)].clip(-LARGEST, LARGEST)
    centre, spread = centre_and_spread(known)
    knots: list[float] = []
    if len(np.unique(known)) > 2:
        marks = np.quantile(known, np.linspace(0.01, 0.99, RAMPS + 1))
        scores = squash(torch.tensor(marks), torch.tensor(centre), torch.tensor(spread))
        knots = np.unique(scores.numpy().round(2)).tolist()
    return {
        "centre": centre,
        "spread": spread,
        "knots": knots,
        "used": bool(len(known) and np.ptp(known) > 0),
        "missing": 0 < len(known) < len(numbers),
    }


class ColumnEncoder(nn.Module):
    """Numbers (NaN if missing) and category codes (-1 if unknown) to features.

    A number gives its squashed standard score, one ramp between each two of its knots, and a
    flag if it was ever missing in training. A category gives one flag per common value. What
    training never showed sets no flag, because the weights of such a flag would be untrained.
    """

    centre: Tensor
    spread: Tensor
    used: Tensor
    flagged: Tensor
    ramp_column: Tensor
    ramp_low: Tensor
    ramp_high: Tensor
    value_column: Tensor
    value_code: Tensor

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__()
        self.numbers: list[dict[str, Any]] = description["numbers"]
        self.categories: list[dict[str, Any]] = description["categories"]
        self.numeric_columns = tuple(column["name"] for column in self.numbers)
        numbers = list(enumerate(self.numbers))
        ramps = [(at, *ends) for at, column in numbers for ends in pairwise(column["knots"])]
        values = [
            (at, code)
            for at, column in enumerate(self.categories)
            for code in range(len(column["values"]))
        ]
        floats = {
            "centre": [column["centre"] for column in self.numbers],
            "spread": [column["spread"] for column in self.numbers],
            "used": [column["used"] for column in self.numbers],
            "ramp_low": [low for _, low, _ in ramps],
            "ramp_high": [high for _, _, high in ramps],
        }
        integers = {
            "flagged": [at for at, column in numbers if column["missing"]],
            "ramp_column": [at for at, _, _ in ramps],
            "value_column": [at for at, _ in values],
            "value_code": [code for _, code in values],
        }
        for dtype, buffers in ((torch.float32, floats), (torch.int64, integers)):
            for name, items in buffers.items():
                self.register_buffer(name, torch.tensor(items, dtype=dtype), persistent=False)
        self.width = len(numbers) + len(ramps) + len(self.flagged) + len(values)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        missing = numbers.isnan()
        scores = squash(torch.where(missing, self.centre, numbers), self.centre, self.spread)
        # Absent parts are left out, not left empty: ONNX runtimes stumble on empty tensors.
        parts = [scores * self.used] if self.numbers else []
        if len(self.ramp_column):
            climbed = scores.index_select(1, self.ramp_column) - self.ramp_low
            parts.append((climbed / (self.ramp_high - self.ramp_low)).clamp(0, 1) / 2 - 0.25)
        if len(self.flagged):
            parts.append(missing.float().index_select(1, self.flagged))
        if len(self.value_column):
            parts.append((categories.index_select(1, self.value_column) == self.value_code).float())
        return torch.cat(parts, dim=1) if parts else scores

    def read(self, inputs: TableInputs) -> tuple[Tensor, Tensor, tuple[str, ...]]:
        """The two arguments of `forward`, each column read as in training, and notes on them."""
        problems, unmet = Problems(), []
        numbers = np.empty((len(inputs), len(self.numbers)), np.float32)
        for at, known in enumerate(self.numbers):
            column = _find(inputs, known["name"])
            for word in column.words.values():
                problems.add(HELD_NUMBERS, word)
            numbers[:, at] = column.numbers.clip(-LARGEST, LARGEST)
        problems.raise_any()
        codes = np.empty((len(inputs), len(self.categories)), np.int64)
        for at, known in enumerate(self.categories):
            names = _find(inputs, known["name"]).names
            codes[:, at] = match_names(list(names.categories), known["values"])[names.codes]
            if new := np.count_nonzero((codes[:, at] < 0) & (names != "")):
                unmet.append(f"{known['name']!r} in {new:,} of {len(inputs):,} rows")
        note = f"Categories rare or absent in training are read as unknown: {', '.join(unmet)}."
        return torch.from_numpy(numbers), torch.from_numpy(codes), (note,) if unmet else ()


def match_names(names: list[str], known: list[str]) -> np.ndarray:
    """The position of each name among the known, or -1. Case counts only where it must.

    >>> match_names(["TRUE", "Aa", "aA", "new"], ["AA", "Aa", "True"]).tolist()
    [2, 1, -1, -1]
    """
    exact = {name: at for at, name in enumerate(known)}
    spellings = Counter(map(fold, known))
    loose = {fold(name): at for name, at in exact.items() if spellings[fold(name)] == 1}
    return np.array([exact.get(name, loose.get(fold(name), -1)) for name in names], np.int64)


def _find(inputs: TableInputs, name: str) -> Column:
    names = list(inputs.columns)
    (at,) = match_names([name], names)
    if at < 0:
        raise unknown("column", name, names)
    return inputs.columns[names[at]]
