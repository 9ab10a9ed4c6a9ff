"""Decoders that turn level probabilities (..., K) into ranks (...) with nothing to fit."""

from __future__ import annotations

from stairwise._ordinal.ops import Array, Ops


def median(ops: Ops, probabilities: Array) -> Array:
    """The count of P(Y>k) above one half. It minimises the expected absolute error."""
    return ops.count(ops.cumsum(probabilities)[..., :-1] < 0.5)


def mode(ops: Ops, probabilities: Array) -> Array:
    """The likeliest level, and of equals the lowest. It maximises the expected accuracy."""
    return ops.argmax(probabilities)


def mean(ops: Ops, probabilities: Array) -> Array:
    """The level nearest to the expected rank. It minimises the expected squared error."""
    ranks = ops.arange(probabilities.shape[-1], probabilities)
    expected = ops.sum(probabilities * ranks)
    return ops.count(expected[..., None] > ranks[:-1] + 0.5)


RULES = {"median": median, "mode": mode, "mean": mean}
