"""Methods that map one score to a distribution with a single peak."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from stairwise._ordinal.methods.base import Method
from stairwise._ordinal.methods.registry import register_method
from stairwise._ordinal.ops import Array, Ops

# Below this, log(softplus(x)) is x to nine places, and softplus itself would underflow.
_LINEAR_BELOW = -20.0


@dataclass(frozen=True)
class Unimodal(Method):
    """log P(Y=k) is k times a slope plus a concave table, up to a constant and a temperature."""

    temperature: float = 1.0

    def __post_init__(self) -> None:
        self._require_positive("temperature")

    @abstractmethod
    def table(self, num_levels: int) -> np.ndarray:
        """Return the part of each log-probability that does not depend on the score, (K,)."""

    @abstractmethod
    def slope(self, ops: Ops, outputs: Array) -> Array:
        """Return the coefficient of k in the log-probabilities, (..., 1)."""

    def width(self, num_levels: int) -> int:
        return 1

    def log_probabilities(self, ops: Ops, outputs: Array, num_levels: int) -> Array:
        logits = self.slope(ops, outputs) * ops.arange(num_levels, outputs)
        return ops.log_softmax((logits + ops.table(self, num_levels, outputs)) / self.temperature)


@register_method
class Binomial(Unimodal):
    """One score that sets a binomial distribution over the levels.

    The output f is (..., 1). The probabilities p are proportional to h^(1 / temperature), where h
    is the binomial distribution of K - 1 trials with probability sigmoid(f).
    The loss of true rank y is -log p_y.

    Reference: Beckham and Pal, ICML 2017.
    """

    name = "binomial"

    def table(self, num_levels: int) -> np.ndarray:
        return np.array([math.log(math.comb(num_levels - 1, k)) for k in range(num_levels)])

    def slope(self, ops: Ops, outputs: Array) -> Array:
        return outputs


@register_method
class Poisson(Unimodal):
    """One score that sets a truncated Poisson distribution over the levels.

    The output f is (..., 1). The probabilities p are proportional to h^(1 / temperature), where h
    is the Poisson distribution with rate softplus(f), truncated to K levels.
    The loss of true rank y is -log p_y.

    Reference: Beckham and Pal, ICML 2017.
    """

    name = "poisson"

    def table(self, num_levels: int) -> np.ndarray:
        return np.array([-math.lgamma(k + 1) for k in range(num_levels)])

    def slope(self, ops: Ops, outputs: Array) -> Array:
        log_rate = ops.log(ops.softplus(ops.maximum(outputs, _LINEAR_BELOW - 1)))
        return ops.where(outputs < _LINEAR_BELOW, outputs, log_rate)
