"""Ranks, ranges and soft labels as Keras passes them, in the form that the shared losses take.

Each function takes floats, and also returns a scalar that says whether all labels are valid. Where
Python can read the values, an invalid label raises an error instead.
"""

from __future__ import annotations

from collections.abc import Sequence

import keras

from stairwise._ordinal.methods import arguments
from stairwise._ordinal.methods.readings import soft_readings
from stairwise._ordinal.ops import Array
from stairwise.keras._ops import KERAS


def read_ranks(labels: Array, num_levels: Sequence[int]) -> tuple[Array, Array]:
    """Return integer ranks (rows, T)."""
    labels = keras.ops.reshape(labels, (-1, len(num_levels)))
    if _can_read(labels):
        arguments.check_rank_values(num_levels, keras.ops.convert_to_numpy(labels))
    valid = (labels >= -1) & (labels < KERAS.cast(list(num_levels), labels))
    valid = valid & (labels == keras.ops.round(labels))
    return keras.ops.cast(keras.ops.where(valid, labels, -1), "int32"), keras.ops.all(valid)


def read_ranges(labels: Array, num_levels: Sequence[int]) -> tuple[Array, Array]:
    """Return ranges (..., T, 2) as one reading per label, (rows, T, 1, 2)."""
    low, low_valid = read_ranks(labels[..., 0], num_levels)
    high, high_valid = read_ranks(labels[..., 1], num_levels)
    if _can_read(labels):
        arguments.check_range_values(num_levels, *map(keras.ops.convert_to_numpy, (low, high)))
    ordered = keras.ops.all((low <= high) & ((low >= 0) | (high < 0)))
    return keras.ops.stack([low, high], axis=-1)[:, :, None], low_valid & high_valid & ordered


def read_soft_labels(labels: Array, num_levels: Sequence[int]) -> tuple[Array, Array, Array]:
    """Return soft labels (..., sum of K) as readings, and the weights of those readings."""
    labels = keras.ops.reshape(labels, (-1, sum(num_levels)))
    if _can_read(labels):
        arguments.check_soft_values(num_levels, keras.ops.convert_to_numpy(labels))
    readings, weights = soft_readings(KERAS, labels, num_levels)
    sums = KERAS.sum(weights)
    normalised = (keras.ops.abs(sums - 1) <= arguments.SUM_TOLERANCE) | (sums <= 0)
    return readings, weights, keras.ops.all(normalised) & keras.ops.all(labels >= 0)


def _can_read(x: Array) -> bool:
    """Say whether Python can read the values. It cannot while a graph is traced."""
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
