"""Table columns as network input: what is learned about them in training, and the encoding."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from stairwise._errors import Problems
from stairwise._inputs.base import Values
from stairwise._inputs.encoder import Batch, Covariate, Encoder, Source
from stairwise._inputs.table.scaling import centre_and_spread, squash
from stairwise._inputs.table.values import HELD_NUMBERS, LARGEST, TableValues
from stairwise._spelling import fold

RAMPS = 8
MOST_CATEGORIES = 256


def describe_columns(training: TableValues) -> dict[str, Any]:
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


class TableEncoder(Encoder):
    """Numbers (NaN if missing) and category codes (-1 if unknown) to features.

    A number gives its squashed standard score, one ramp between each two of its knots, and a
    flag if it was ever missing in training. A category gives one flag per common value. A
    value that training never saw sets no flag, because that flag's weights would be untrained.

    `config` is the result of `describe_columns`. A category's code is its position in `values`.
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
    flag_column: Tensor
    flag_code: Tensor

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.numbers: list[dict[str, Any]] = config["numbers"]
        self.categories: list[dict[str, Any]] = config["categories"]
        self.config = config
        numbers = list(enumerate(self.numbers))
        ramps = [
            (position, *ends) for position, column in numbers for ends in pairwise(column["knots"])
        ]
        values = [
            (position, code)
            for position, column in enumerate(self.categories)
            for code in range(len(column["values"]))
        ]
        # The covariates also have a flag for each column's unknown values.
        flags = sorted([*values, *((position, -1) for position in range(len(self.categories)))])
        floats = {
            "centre": [column["centre"] for column in self.numbers],
            "spread": [column["spread"] for column in self.numbers],
            "used": [column["used"] for column in self.numbers],
            "ramp_low": [low for _, low, _ in ramps],
            "ramp_high": [high for _, _, high in ramps],
        }
        integers = {
            "flagged": [position for position, column in numbers if column["missing"]],
            "ramp_column": [position for position, _, _ in ramps],
            "value_column": [position for position, _ in values],
            "value_code": [code for _, code in values],
            "flag_column": [position for position, _ in flags],
            "flag_code": [code for _, code in flags],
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

    def covariates(self, *batch: Tensor) -> Tensor:
        numbers, categories = batch
        parts = [numbers] if self.numbers else []
        if self.categories:
            parts.append((categories.index_select(1, self.flag_column) == self.flag_code).float())
        return torch.cat(parts, dim=1) if parts else numbers

    def covariate_names(self) -> list[Covariate]:
        names = [Covariate(column["name"]) for column in self.numbers]
        for column in self.categories:
            labels = ["(rare)", *(value or "(empty)" for value in column["values"])]
            names += [Covariate(column["name"], label) for label in labels]
        return names

    def prepare(self, values: Values, cache: Path | None) -> Source:
        table = cast(TableValues, values)
        problems, unseen = Problems(), []
        numbers = np.empty((len(table), len(self.numbers)), np.float32)
        for position, known in enumerate(self.numbers):
            column = table.columns[known["name"]]
            for word in column.words.values():
                problems.add(HELD_NUMBERS, word)
            numbers[:, position] = column.numbers.clip(-LARGEST, LARGEST)
        problems.raise_any()
        codes = np.empty((len(table), len(self.categories)), np.int64)
        for position, known in enumerate(self.categories):
            names = table.columns[known["name"]].names
            codes[:, position] = match_names(list(names.categories), known["values"])[names.codes]
            if new := np.count_nonzero((codes[:, position] < 0) & (names != "")):
                unseen.append(f"{known['name']!r} in {new:,} of {len(table):,} rows")
        note = f"Categories rare or absent in training are read as unknown: {', '.join(unseen)}."

        def take(rows: np.ndarray) -> Batch:
            return torch.from_numpy(numbers[rows]), torch.from_numpy(codes[rows])

        return Source(len(table), take, notes=(note,) if unseen else ())

    def example_batch(self, rows: int, generator: torch.Generator) -> dict[str, Tensor]:
        scores = torch.randn(rows, len(self.numbers), generator=generator)
        numbers = self.centre.cpu() + self.spread.cpu() * scores
        numbers[torch.rand(numbers.shape, generator=generator) < 0.1] = torch.nan
        codes = torch.empty(rows, len(self.categories), dtype=torch.int64)
        for position, column in enumerate(self.categories):
            codes[:, position].random_(-1, len(column["values"]), generator=generator)
        return {"numbers": numbers, "categories": codes}

    def input_recipe(self) -> dict[str, Any]:
        return {
            "numbers": [column["name"] for column in self.numbers],
            "categories": {column["name"]: column["values"] for column in self.categories},
            "how": "numbers: float32 (rows, columns), NaN where missing. categories: int64 (rows, "
            "columns), the position in that column's list, or -1. Give both, even with no columns.",
        }


def match_names(names: list[str], known: list[str]) -> np.ndarray:
    """Find each name among the known ones, or give -1. Case is ignored unless that is ambiguous.

    >>> match_names(["TRUE", "Aa", "aA", "new"], ["AA", "Aa", "True"]).tolist()
    [2, 1, -1, -1]
    """
    exact = {name: position for position, name in enumerate(known)}
    spellings = Counter(map(fold, known))
    loose = {fold(name): position for name, position in exact.items() if spellings[fold(name)] == 1}
    return np.array([exact.get(name, loose.get(fold(name), -1)) for name in names], np.int64)
