"""Tables. The backbone is only the fitted encoding; the network is the neck of each head."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from torch import Tensor

from stairwise._errors import StairwiseError, unknown
from stairwise._inputs.base import Inputs
from stairwise._inputs.encoder import Backbone, Batch, NeckShape, Recipe, Source
from stairwise._inputs.table.columns import ColumnEncoder, describe_columns
from stairwise._inputs.table.values import FEWEST_GROUPS, TableInputs
from stairwise._options import Settings

NECKS = {
    "mlp": NeckShape(hidden=(128, 128), dropout=0.3, linear_path=True),
    "linear": NeckShape(hidden=(), dropout=0.0),
}


class TableBackbone(Backbone):
    """Called with `numbers` (float32) and `categories` (int64), each rows by columns.

    `config["numbers"]` and `config["categories"]` name the columns in order. A missing number
    is NaN. A category's code is its position in that column's `values`, or else -1.
    """

    neck: NeckShape

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = config
        self.encoder = ColumnEncoder(config)
        self.width, self.numeric_columns = self.encoder.width, self.encoder.numeric_columns
        self.neck = NECKS[config["name"]]
        self.recipe = Recipe(
            epochs=150,
            batch_size=max(Recipe.for_heads(config["rows"]).batch_size, 64),
            # Each step moves every weight, so the more inputs, the smaller it has to be.
            lr=round(0.01 * min(1, (200 / max(self.width, 1)) ** 0.5), 5),
            weight_decay=0.1,
            patience=10,
        )

    @classmethod
    def start(cls, name: str, settings: Settings, training: Inputs) -> Self:
        if name not in NECKS:
            raise unknown("backbone for tables", name, NECKS)
        columns = describe_columns(cast(TableInputs, training))
        about = (
            f"{'A linear model' if name == 'linear' else 'A small network'} trained from scratch "
            f"on {len(columns['numbers'])} numeric and {len(columns['categories'])} categorical "
            "columns, with robust scaling and piecewise-linear encoding fitted on training rows."
        )
        backbone = cls({"name": name, "about": about, "rows": len(training), **columns})
        if not backbone.width:
            raise StairwiseError(
                "No feature can be learned from: there are no numbers, and no category that "
                f"{FEWEST_GROUPS} training groups share. For free text, use --text."
            )
        return backbone

    @classmethod
    def restore(cls, config: dict[str, Any]) -> Self:
        return cls(config)

    def prepare(self, inputs: Inputs, cache: Path | None) -> Source:
        numbers, categories, notes = self.encoder.read(cast(TableInputs, inputs))

        def take(rows: np.ndarray) -> Batch:
            return numbers[rows], categories[rows]

        return Source(len(inputs), take, notes=notes)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        return self.encoder(numbers, categories)
