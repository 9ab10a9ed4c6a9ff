"""What Keras' head, loss and metrics share: the method, its saved form, and reading labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import keras

from stairwise._ordinal.methods import (
    Layout,
    Method,
    arguments,
    get_method,
    method_from_json,
    method_to_json,
)
from stairwise._ordinal.ops import Array, Ops
from stairwise.keras._ops import KERAS

serializable = keras.saving.register_keras_serializable(package="stairwise")

# Keywords that Keras' own base classes take. Any other is a setting of the method.
_KERAS_KEYWORDS = ("name", "dtype", "trainable", "autocast", "activity_regularizer", "reduction")


class Ordinal:
    """Listed before a Keras base class, to which it passes on Keras' own keywords."""

    _ops: ClassVar[Ops] = KERAS

    def __init__(
        self, num_levels: int | Sequence[int], method: str | Method = "condor", **keywords: Any
    ) -> None:
        super().__init__(**{key: keywords.pop(key) for key in _KERAS_KEYWORDS if key in keywords})
        self._layout = Layout(get_method(method, **keywords), arguments.level_counts(num_levels))
        self._single = arguments.is_single(num_levels)

    def get_config(self) -> dict[str, Any]:
        counts = self._layout.num_levels
        return {
            **super().get_config(),  # type: ignore[misc]
            "num_levels": counts[0] if self._single else list(counts),
            "method": method_to_json(self._layout.method, counts),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "method": method_from_json(config["method"])})

    def _read(self, labels: Array, outputs: Array) -> tuple[Array, Array, Array]:
        """Integer ranks (rows, T), outputs (rows, width), and a poison to add to any result.

        Compiled code cannot raise on a value. There, the poison is NaN if a rank is off its
        scale, so that the mistake shows. Otherwise it is 0.
        """
        labels, outputs = keras.ops.convert_to_tensor(labels), KERAS.widen(outputs)
        counts = self._layout.num_levels
        arguments.check_outputs(self._layout, outputs.shape)
        rows, targets = tuple(outputs.shape[:-1]), len(counts)
        arguments.check_per_label("ranks", labels.shape, rows, targets, shared=targets == 1)
        labels = keras.ops.reshape(KERAS.cast(labels, outputs), (-1, targets))
        if _can_read(labels):
            arguments.check_rank_values(counts, keras.ops.convert_to_numpy(labels))
        valid = (labels >= -1) & (labels < KERAS.cast(list(counts), labels))
        valid = valid & (labels == keras.ops.round(labels))
        poison = KERAS.cast(keras.ops.where(keras.ops.all(valid), 0.0, float("nan")), outputs)
        ranks = keras.ops.cast(keras.ops.where(valid, labels, -1), "int32")
        return ranks, keras.ops.reshape(outputs, (-1, self._layout.width)), poison

    def _row_weights(self, sample_weight: Array, outputs: Array) -> Array:
        """Keras' sample weights as one for each row (rows,)."""
        ones = keras.ops.ones_like(KERAS.widen(outputs)[..., 0])
        if sample_weight is None:
            return keras.ops.reshape(ones, (-1,))
        weights = KERAS.cast(keras.ops.convert_to_tensor(sample_weight), ones)
        if len(weights.shape):
            arguments.check_per_label("sample weights", weights.shape, ones.shape, 1, shared=True)
        return keras.ops.reshape(weights, (-1,)) * keras.ops.reshape(ones, (-1,))


def _can_read(x: Array) -> bool:
    """Whether Python may look at the values: not while a graph is recorded."""
    match keras.backend.backend():
        case "tensorflow":
            import tensorflow

            return tensorflow.executing_eagerly()
        case "jax":
            import jax

            return not isinstance(x, jax.core.Tracer)
        case "torch":
            import torch

            return not (torch.compiler.is_compiling() or x.is_meta)
    return False
