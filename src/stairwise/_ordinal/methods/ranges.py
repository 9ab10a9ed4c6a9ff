"""Building blocks for the loss of a label that is a range of levels, from `low` to `high`."""

from __future__ import annotations

from stairwise._ordinal.ops import Array, Ops

# Minus infinity would make gradients NaN.
LOG_ZERO = -1e30


def within(ops: Ops, low: Array, high: Array, count: int) -> Array:
    """Say which of the ranks 0 to `count` - 1 lie in each range, (..., count)."""
    ranks = ops.arange(count, low)
    return (ranks >= low[..., None]) & (ranks <= high[..., None])


def log_sum_within(ops: Ops, log_values: Array, low: Array, high: Array) -> Array:
    """Return the logarithm of the sum of exp(`log_values`) (..., K) over each range, (...)."""
    inside = within(ops, low, high, log_values.shape[-1])
    kept = ops.where(inside, log_values, 0 * log_values + LOG_ZERO)
    # Every entry of this difference is the answer, and that of the largest value is most accurate.
    return ops.pick(kept - ops.log_softmax(kept), ops.argmax(kept))


def costs_from_range(ops: Ops, costs: Array, low: Array, high: Array) -> Array:
    """Look up each level's cost (..., K) from the nearer end of a range. It is zero inside.

    `costs` is (K, K), with a row for each true level and zeros on the diagonal.
    """
    ranks = ops.arange(costs.shape[-1], low)
    below, above = ranks < low[..., None], ranks > high[..., None]
    from_low, from_high = ops.take(costs, low), ops.take(costs, high)
    return from_low * ops.cast(below, costs) + from_high * ops.cast(above, costs)
