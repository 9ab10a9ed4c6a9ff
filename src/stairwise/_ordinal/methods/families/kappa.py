"""The weighted-kappa loss."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stairwise._ordinal.methods.base import BatchMethod, SoftmaxMethod
from stairwise._ordinal.methods.ranges import costs_from_range
from stairwise._ordinal.methods.registry import register_method
from stairwise._ordinal.ops import Array, Ops

# Added to both disagreements, which are zero when a batch of one level is graded perfectly.
_EPSILON = 1e-7


@register_method
@dataclass(frozen=True)
class WeightedKappa(SoftmaxMethod, BatchMethod):
    """A softmax, with log(1 - kappa) of the batch's expected confusion matrix.

    Outputs z are (..., K) and p = softmax(z). The loss of a batch is log(O / E). O is the mean of
    sum_k p_k * (|k - y| / (K - 1))^power over its rows, and E is the same mean with labels and
    predictions paired at random. For a range of levels, the distance is to its nearer end, and zero
    inside it.

    Reference: de la Torre, Puig and Valls, Pattern Recognition Letters, 2018.
    """

    name = "weighted-kappa"

    power: float = 2.0

    def __post_init__(self) -> None:
        self._require_positive("power")

    def table(self, num_levels: int) -> np.ndarray:
        ranks = np.arange(num_levels)
        return (np.abs(ranks[:, None] - ranks) / (num_levels - 1)) ** self.power

    def batch_losses(
        self,
        ops: Ops,
        outputs: Array,
        ranks: Array,
        high: Array | None,
        shares: Array,
        num_levels: int,
    ) -> Array:
        table = ops.table(self, num_levels, outputs)
        costs = (
            ops.take(table, ranks) if high is None else costs_from_range(ops, table, ranks, high)
        )
        given = ops.softmax(outputs) * shares[..., None]
        observed = ops.sum(costs * given, (-3, -1))
        by_chance = ops.sum(ops.sum(costs * shares[..., None], -3) * ops.sum(given, -3))
        return ops.log((observed + _EPSILON) / (by_chance + _EPSILON))
