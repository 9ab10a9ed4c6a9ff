"""Level probabilities as differences of cumulative ones, without leaving log space."""

from __future__ import annotations

from stairwise._ordinal.ops import Array, Ops

# If two thresholds coincide, the level between them keeps this share of the smaller tail, so that
# its log-probability is finite.
MIN_SHARE = 1e-9


def log_differences(ops: Ops, log_below: Array, log_above: Array) -> Array:
    """log P(Y=k) (..., K) from log P(Y<=k) and log P(Y>k) (..., K-1), which must be monotone."""
    if log_below.shape[-1] == 1:
        return ops.concat([log_below, log_above])
    # Subtract in the smaller tail, to avoid cancellation between two values near one.
    lower = log_below[..., 1:] < log_above[..., :-1]
    outer = ops.where(lower, log_below[..., 1:], log_above[..., :-1])
    inner = ops.where(lower, log_below[..., :-1], log_above[..., 1:])
    between = outer + ops.log1mexp(ops.minimum(inner - outer, -MIN_SHARE))
    return ops.concat([log_below[..., :1], between, log_above[..., -1:]])
