"""Two things that Keras knows during `fit`, but does not pass to a loss or a metric."""

from __future__ import annotations

import inspect
import traceback

import keras

from stairwise._ordinal.ops import Array


class _Ones(keras.losses.Loss):
    def call(self, y_true: Array, y_pred: Array) -> Array:
        return keras.ops.ones_like(y_pred[..., 0])


_MASKED_ONES = _Ones(name="mask", reduction=None, dtype="float32")


def row_mask(outputs: Array) -> Array:
    """Return 0 for each row of outputs (..., width) that a layer has masked, and 1 for the rest."""
    # Keras has no public way to read a tensor's mask, but it applies the mask to any loss.
    outputs = outputs if keras.ops.is_tensor(outputs) else keras.ops.convert_to_tensor(outputs)
    return _MASKED_ONES(outputs, outputs)


def fit_has_class_weight() -> bool:
    """Say whether the caller runs inside a Keras training call that was given `class_weight`."""
    # Keras turns class weights into sample weights before a loss sees them, so only the call
    # stack can tell the two apart.
    return any(
        frame.f_code.co_name in ("fit", "train_on_batch")
        and frame.f_globals.get("__name__", "").startswith("keras.")
        and frame.f_locals.get("class_weight") is not None
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
