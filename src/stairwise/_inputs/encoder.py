"""The interface of an encoder: the PyTorch module that turns one kind of input into features."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stairwise._errors import StairwiseError
from stairwise._inputs.base import Values

Batch = tuple[Tensor, ...]


@dataclass(frozen=True)
class Source:
    """Values that have been prepared for one encoder.

    Attributes:
        rows: The number of cases.
        take: Turns positions into CPU tensors, rows first. It may be called from any thread.
        keys: A hash of each case's content, if the features are worth caching.
        notes: Warnings about the preparation, such as how many texts were truncated.
        order: All positions, sorted so that neighbours make cheap batches.
        item_counts: The number of images in each case, if a case can have several.
        pixels: The area of one image as the network sees it. Larger ones go in smaller batches.
        width: The features of a case, if no backbone computes them. Such cases are so cheap that
            thousands go in one batch.
    """

    rows: int
    take: Callable[[np.ndarray], Batch]
    keys: list[str] | None = None
    notes: tuple[str, ...] = ()
    order: np.ndarray | None = None
    item_counts: np.ndarray | None = None
    pixels: int = 1
    width: int | None = None

    @property
    def items_per_case(self) -> int:
        """The mean number of images in a case, rounded down."""
        if self.item_counts is None or not self.rows:
            return 1
        return max(int(self.item_counts.mean()), 1)


class Covariate(NamedTuple):
    """A column that a person can read: a number, or the flag of one category."""

    column: str
    category: str | None = None


class Encoder(nn.Module, ABC):
    """Preprocessing and a network. Calling it on a `Batch` gives features shaped (rows, width).

    `kind` is that of its input. `config` and the state dict together define it.
    `config` is plain JSON, and holds no path and
    no patient's data.

    If a case has several items, the features are shaped (rows, slots, width + roles). The last
    columns flag each item's role, and are all zero in an empty slot.
    """

    kind: ClassVar[str]
    config: dict[str, Any]
    width: int
    batch_length: ClassVar[int] = 1
    """The number of tensors in one of its batches."""
    compilable: ClassVar[bool] = False
    export_obstacle: ClassVar[str] = "its input has no ONNX form"

    @abstractmethod
    def prepare(self, values: Values, cache: Path | None) -> Source: ...

    def item_encoder(self) -> Encoder:
        """Return the encoder of `Values.items`."""
        return self

    def keep_response(self) -> None:
        """Answer as the pretrained network does, where the framework paper's changes would not."""

    def per_case(self, features: Tensor) -> Tensor:
        """Average the features of each case's items: (rows, width)."""
        return features

    def covariates(self, *batch: Tensor) -> Tensor:
        """Compute the columns that a learner which is no network reads, with NaN where missing."""
        return self.per_case(self(*batch))

    def covariate_names(self) -> list[Covariate]:
        """Name the `covariates`. By default they are the features, which have no names."""
        return []

    def augment(self, batch: Batch, generator: torch.Generator) -> Batch:
        """Return a random variation of a training batch, on the batch's device."""
        return batch

    def mirror(self, batch: Batch) -> Batch:
        """Return the batch mirrored left to right, for an input that has sides."""
        return batch

    def zoom(self, batch: Batch) -> Batch:
        """Return the centre of each case at the scale of a typical training crop, if it has one."""
        return batch

    def example_batch(self, rows: int, generator: torch.Generator) -> dict[str, Tensor]:
        """Draw inputs that span what the encoder may be given, by their names in an ONNX file."""
        raise StairwiseError(
            f"This model cannot be exported: {self.export_obstacle}. Deploy its folder, and grade "
            "with `stairwise predict` or stairwise.load; neither needs a network."
        )

    def present(self, *batch: Tensor) -> Tensor:
        """Compute `Input.present` from a batch, for an ONNX file: booleans, (rows, parts)."""
        return batch[0].new_ones(batch[0].shape[0], 1).bool()

    def free_axes(self) -> dict[str, tuple[str, ...]]:
        """By input of an ONNX file, name the axes after the rows that may have any length."""
        return {}

    def input_recipe(self) -> dict[str, Any]:
        """Describe how to make an ONNX file's inputs without stairwise."""
        return {}
