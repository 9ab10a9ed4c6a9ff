"""The array operations in `keras.ops`."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import numpy as np

from stairwise._ordinal.ops import Array, Ops


def _dtype(x: Array) -> str:
    return keras.backend.standardize_dtype(x.dtype)


class KerasOps(Ops):
    exp = staticmethod(keras.ops.exp)
    log = staticmethod(keras.ops.log)
    log1p = staticmethod(keras.ops.log1p)
    tanh = staticmethod(keras.ops.tanh)
    erf = staticmethod(keras.ops.erf)
    softplus = staticmethod(keras.ops.softplus)
    where = staticmethod(keras.ops.where)

    def maximum(self, x: Array, other: Array | float) -> Array:
        # keras.ops.maximum halves the gradient at a tie on some backends, so use where.
        return keras.ops.where(x < other, keras.ops.cast(other, _dtype(x)), x)

    def sum(self, x: Array, axis: int | tuple[int, ...] = -1) -> Array:
        return keras.ops.sum(x, axis)

    def count(self, mask: Array) -> Array:
        return self.sum(keras.ops.cast(mask, "int32"))

    def cumsum(self, x: Array) -> Array:
        return keras.ops.cumsum(x, axis=-1)

    def flip(self, x: Array) -> Array:
        return keras.ops.flip(x, axis=len(x.shape) - 1)

    def argmax(self, x: Array) -> Array:
        return keras.ops.argmax(x, axis=-1)

    def log_softmax(self, x: Array) -> Array:
        return keras.ops.log_softmax(x, axis=-1)

    def matmul(self, x: Array, matrix: Array) -> Array:
        return keras.ops.matmul(x, matrix)

    def transpose(self, matrix: Array) -> Array:
        return keras.ops.transpose(matrix)

    def concat(self, parts: Sequence[Array]) -> Array:
        return keras.ops.concatenate(list(parts), axis=-1)

    def reshape(self, x: Array, axes: int, shape: tuple[int, ...]) -> Array:
        return keras.ops.reshape(x, (*keras.ops.shape(x)[:-axes], *shape))

    def take(self, table: Array, ranks: Array) -> Array:
        return keras.ops.take(table, ranks, axis=0)

    def pick(self, x: Array, ranks: Array) -> Array:
        chosen = self.cast(ranks, x)[..., None] == self.arange(x.shape[-1], x)
        return self.sum(keras.ops.where(chosen, x, keras.ops.zeros_like(x)))

    def arange(self, count: int, like: Array) -> Array:
        return self.cast(np.arange(count), like)

    def cast(self, x: Array, like: Array) -> Array:
        if isinstance(x, np.ndarray | list):
            return keras.ops.convert_to_tensor(np.array(x, _dtype(like)))
        return keras.ops.cast(x, _dtype(like))

    def widen(self, x: Array) -> Array:
        x = keras.ops.convert_to_tensor(x)
        return x if _dtype(x) in ("float32", "float64") else keras.ops.cast(x, "float32")


KERAS = KerasOps()
