"""The weighted-kappa loss: de la Torre, Puig and Valls, Pattern Recognition Letters, 2018."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stairwise._ordinal.methods.base import BatchMethod
from stairwise._ordinal.methods.registry import register_method
from stairwise._ordinal.ops import Array, Ops

# Added to both disagreements, which are zero when a batch of one level is graded perfectly.
_SLACK = 1e-7


@register_method
@dataclass(frozen=True)
class WeightedKappa(BatchMethod):
    """A softmax, with log(1 - kappa) of the batch's expected confusion matrix."""

    name = "weighted-kappa"

    power: float = 2.0

    def __post_init__(self) -> None:
        self._require_positive("power")

    def table(self, num_levels: int) -> np.ndarray:
        ranks = np.arange(num_levels)
        return (np.abs(ranks[:, None] - ranks) / (num_levels - 1)) ** self.power

    def log_probabilities(self, ops: Ops, outputs: Array, num_levels: int) -> Array:
        return ops.log_softmax(outputs)

    def batch_losses(
        self, ops: Ops, outputs: Array, ranks: Array, shares: Array, num_levels: int
    ) -> Array:
        costs = ops.take(ops.table(self, num_levels, outputs), ranks)
        given = ops.softmax(outputs) * shares[..., None]
        observed = ops.sum(costs * given, (-3, -1))
        by_chance = ops.sum(ops.sum(costs * shares[..., None], -3) * ops.sum(given, -3))
        return ops.log((observed + _SLACK) / (by_chance + _SLACK))
