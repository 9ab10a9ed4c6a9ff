"""The encoders of several inputs, side by side."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from stairwise._inputs.base import Values
from stairwise._inputs.encoder import Batch, Encoder, Source


class MixedEncoder(Encoder):
    """Its batch is the batches of all its encoders, one after the other."""

    def __init__(self, by_kind: Mapping[str, Encoder]) -> None:
        super().__init__()
        self.kinds, self.encoders = list(by_kind), nn.ModuleList(by_kind.values())
        self.config = {"parts": {kind: each.config for kind, each in by_kind.items()}}
        self.width = sum(each.width for each in by_kind.values())
        self._lengths = [len(inspect.signature(each.forward).parameters) for each in self.parts()]

    def parts(self) -> list[Encoder]:
        return cast(list[Encoder], list(self.encoders))

    def split(self, batch: Batch) -> list[Batch]:
        """Give each encoder its own batch."""
        tensors = iter(batch)
        return [tuple(islice(tensors, length)) for length in self._lengths]

    def prepare(self, values: Values, cache: Path | None) -> Source:
        pairs = zip(self.parts(), values.parts(), strict=True)
        sources = [encoder.prepare(own, cache) for encoder, own in pairs]

        def take(rows: np.ndarray) -> Batch:
            return tuple(chain.from_iterable(source.take(rows) for source in sources))

        return Source(len(values), take)

    def forward(self, *batch: Tensor) -> Tensor:
        pairs = zip(self.parts(), self.split(batch), strict=True)
        return torch.cat([encoder.per_case(encoder(*own)) for encoder, own in pairs], dim=1)

    def example_batch(self, rows: int, generator: torch.Generator) -> dict[str, Tensor]:
        examples = [each.example_batch(rows, generator) for each in self.parts()]
        return {name: tensor for example in examples for name, tensor in example.items()}

    def inputs_with_slots(self) -> list[str]:
        return [name for each in self.parts() for name in each.inputs_with_slots()]

    def input_recipe(self) -> dict[str, Any]:
        pairs = zip(self.kinds, self.parts(), strict=True)
        return {kind: encoder.input_recipe() for kind, encoder in pairs}
