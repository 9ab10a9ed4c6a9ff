"""Decoders that turn level probabilities (..., K) into ranks (...) with nothing to fit."""

from __future__ import annotations

from stairwise._ordinal.ops import Array, Ops


def median(ops: Ops, probabilities: Array) -> Array:
    """Count the thresholds with P(Y>k) above one half. This minimises the absolute error."""
    return ops.count(ops.cumsum(probabilities)[..., :-1] < 0.5)


def mode(ops: Ops, probabilities: Array) -> Array:
    """Choose the likeliest level, the lowest in a tie. This maximises the accuracy."""
    return ops.argmax(probabilities)


def mean(ops: Ops, probabilities: Array) -> Array:
    """Choose the level nearest to the expected rank. This minimises the squared error."""
    ranks = ops.arange(probabilities.shape[-1], probabilities)
    expected = ops.sum(probabilities * ranks)
    return ops.count(expected[..., None] > ranks[:-1] + 0.5)


RULES = {"median": median, "mode": mode, "mean": mean}
