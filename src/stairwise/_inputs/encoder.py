"""What the training loops and the model need of a backbone, whatever it reads."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from stairwise._inputs.base import Inputs
from stairwise._options import Settings

Batch = tuple[Tensor, ...]


@dataclass(frozen=True)
class Source:
    """Inputs made ready for one backbone.

    `take` turns row positions into CPU tensors, rows first, and may be called from a thread.
    `keys` are content hashes, one per row, where embeddings are worth caching.
    `order` lists all rows so that neighbours make cheap batches: texts of like length.
    """

    rows: int
    take: Callable[[np.ndarray], Batch]
    keys: list[str] | None = None
    notes: tuple[str, ...] = ()
    order: np.ndarray | None = None


@dataclass(frozen=True)
class Recipe:
    """How to train, where the user's settings are silent. All methods get the same one."""

    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    schedule: Literal["cosine", "constant"] = "constant"
    patience: int | None = None

    @classmethod
    def for_heads(cls, rows: int) -> Recipe:
        """For small heads on frozen features.

        Larger sets take larger batches and need less weight decay.
        """
        batch_size = min(max(2 ** round(math.log2(max(rows, 1) / 40)), 32), 512)
        decay = round(min(2.0, 20_000 / max(rows, 1)), 3)
        return cls(epochs=100, batch_size=batch_size, lr=2e-3, weight_decay=decay, patience=5)


@dataclass(frozen=True)
class NeckShape:
    """The small network between frozen features and the ordinal head.

    With `components`, features are first standardised and reduced to that many principal ones.
    With `linear_path`, the features also reach the outputs directly, past the hidden layers.
    """

    hidden: tuple[int, ...] = (64,)
    dropout: float = 0.1
    input_dropout: float = 0.0
    components: int | None = None
    linear_path: bool = False


class Backbone(nn.Module, ABC):
    """Preprocessing and a network. Calling it on a `Batch` gives (rows, width) features.

    `config` (plain JSON: no path, nothing of a patient) and the state dict together are the
    whole of it. `neck` is set on a frozen backbone and None on one that is trained.
    """

    config: dict[str, Any]
    recipe: Recipe
    neck: NeckShape | None
    width: int
    # What the reader of new inputs must know.
    image_side: int = 0
    numeric_columns: tuple[str, ...] = ()

    @classmethod
    @abstractmethod
    def start(cls, name: str, settings: Settings, training: Inputs) -> Self:
        """Load the pretrained weights, if any, and fit the preprocessing on training rows."""

    @classmethod
    @abstractmethod
    def restore(cls, config: dict[str, Any]) -> Self:
        """Rebuild the architecture for a state dict. No network, no file, no code from `config`."""

    @abstractmethod
    def prepare(self, inputs: Inputs, cache: Path | None) -> Source: ...

    def augment(self, batch: Batch, generator: torch.Generator) -> Batch:
        """A random variation of a training batch, on the batch's device."""
        return batch
