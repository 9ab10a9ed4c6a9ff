"""How a network is trained, once every training option has a value."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from typing import Literal

from stairwise._options.base import without_none
from stairwise._options.groups import TrainingOptions


@dataclass(frozen=True)
class Recipe:
    """The resolved training options of one backbone. All its methods share them."""

    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    schedule: Literal["cosine", "constant"] = "constant"
    patience: int | None = None
    class_weight: Literal["balanced"] | None = None

    @classmethod
    def for_heads(cls, rows: int) -> Recipe:
        """The default for heads on frozen features. More rows get larger batches and less decay."""
        batch_size = min(max(2 ** round(math.log2(max(rows, 1) / 40)), 32), 512)
        decay = round(min(2.0, 20_000 / max(rows, 1)), 3)
        return cls(epochs=100, batch_size=batch_size, lr=2e-3, weight_decay=decay, patience=5)

    def overridden(self, options: TrainingOptions, backbone: str) -> Recipe:
        """Return this recipe with the user's choices in place of its defaults."""
        chosen = {name: getattr(options, name) for name in RECIPE_OPTIONS}
        if isinstance(options.lr, dict):
            chosen["lr"] = options.lr.get(backbone)
        return replace(self, **without_none(chosen))


RECIPE_OPTIONS = tuple(field.name for field in fields(Recipe))


@dataclass(frozen=True)
class NeckShape:
    """The small network between the features and the ordinal head. The default is none at all.

    Attributes:
        hidden: The widths of the hidden layers.
        dropout: The dropout after each hidden layer.
        input_dropout: The dropout on the features.
        components: If set, the features are standardised and reduced to this many principal
            components first.
        linear_path: Whether the features also reach the outputs directly, past the hidden layers.
    """

    hidden: tuple[int, ...] = ()
    dropout: float = 0.0
    input_dropout: float = 0.0
    components: int | None = None
    linear_path: bool = False


EMBEDDING_NECK = NeckShape(hidden=(64,), dropout=0.1, input_dropout=0.2, components=512)
"""The neck for the features of a frozen, pretrained network."""
