"""The loss of an ordinal method as a Keras loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras

from stairwise._ordinal.methods import Method, arguments
from stairwise._ordinal.methods.base import BatchMethod
from stairwise._ordinal.methods.readout import Decoding
from stairwise._ordinal.ops import Array
from stairwise.keras._ops import KERAS
from stairwise.keras._ordinal import Ordinal, serializable


@serializable
class OrdinalLoss(Ordinal, Decoding[Array], keras.losses.Loss):
    """The loss of an ordinal method, against integer ranks (N,) or (N, targets). -1 is skipped.

    It follows an `OrdinalHead`, or any last layer with `width` outputs and no activation.
    `class_weights` (K, by true level) and `threshold_weights` (K-1) are one list, or one for each
    target. The default reduction is the weighted mean over the labels present. `sample_weight`
    then scales each row's part in it, as for any Keras loss.
    """

    def __init__(
        self,
        num_levels: int | Sequence[int],
        method: str | Method = "condor",
        *,
        class_weights: Any = None,
        threshold_weights: Any = None,
        **keywords: Any,
    ) -> None:
        super().__init__(num_levels, method, **keywords)
        self._averages = self.reduction not in ("sum", "none", None)
        arguments.check_reduction(self._layout, "mean" if self._averages else "sum")
        self._weights = {
            "class_weights": arguments.class_weight_lists(self._layout, class_weights),
            "threshold_weights": arguments.threshold_weight_lists(self._layout, threshold_weights),
        }

    def __call__(self, y_true: Array, y_pred: Array, sample_weight: Array = None) -> Array:
        if isinstance(y_true, list | tuple):
            y_true = keras.ops.convert_to_tensor(y_true)
        if sample_weight is None:
            return super().__call__(y_true, y_pred)
        row_weights = self._row_weights(sample_weight, y_pred)
        if isinstance(self._layout.method, BatchMethod):
            # Keras would weigh the finished loss, but here the weights must enter the formula.
            return super().__call__((y_true, row_weights), y_pred)
        return super().__call__(y_true, y_pred, sample_weight)

    def call(self, y_true: Array, y_pred: Array) -> Array:
        labels, row_weights = y_true if isinstance(y_true, tuple) else (y_true, None)
        ranks, outputs, poison = self._read(labels, y_pred)
        weights: dict[str, Any] = {**self._weights, "row_weights": row_weights}
        if self._averages:
            # Keras goes on to divide by the number of rows.
            rows = KERAS.cast(keras.ops.shape(ranks)[0], outputs)
            parts = self._layout.contributions(KERAS, outputs, ranks, **weights) * rows
        else:
            parts = self._layout.losses(KERAS, outputs, ranks, **weights)
        return keras.ops.reshape(KERAS.sum(parts) + poison, keras.ops.shape(y_pred)[:-1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._weights}
