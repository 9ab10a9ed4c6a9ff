"""Level probabilities as differences of cumulative ones, without leaving log space."""

from __future__ import annotations

from stairwise._ordinal.ops import Array, Ops

# Where two thresholds meet, the level between them keeps this share of the nearer tail, so that
# its log-probability is finite.
LEAST_SHARE = 1e-9


def log_differences(ops: Ops, log_below: Array, log_above: Array) -> Array:
    """log P(Y=k) (..., K) from log P(Y<=k) and log P(Y>k) (..., K-1), which must be monotone."""
    if log_below.shape[-1] == 1:
        return ops.concat([log_below, log_above])
    # Subtract in the smaller tail: in the other, both values are near one and their digits cancel.
    lower = log_below[..., 1:] < log_above[..., :-1]
    outer = ops.where(lower, log_below[..., 1:], log_above[..., :-1])
    inner = ops.where(lower, log_below[..., :-1], log_above[..., 1:])
    between = outer + ops.log1mexp(ops.minimum(inner - outer, -LEAST_SHARE))
    return ops.concat([log_below[..., :1], between, log_above[..., -1:]])
