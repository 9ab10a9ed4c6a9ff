"""The cumulative link model."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from stairwise._ordinal.methods.base import Method
from stairwise._ordinal.methods.cumulative import log_differences
from stairwise._ordinal.methods.registry import register_method
from stairwise._ordinal.ops import Array, Ops

_NORMAL_TAIL = 3.0
_FRACTION_TERMS = 16
_CLOGLOG_LIMIT = 20.0


def _logit(ops: Ops, u: Array) -> tuple[Array, Array]:
    return ops.log_sigmoid(u), ops.log_sigmoid(-u)


def _probit(ops: Ops, u: Array) -> tuple[Array, Array]:
    magnitude = ops.abs(u)
    near = ops.log(0.5 - 0.5 * ops.erf(ops.minimum(magnitude, _NORMAL_TAIL) / math.sqrt(2)))
    # In the far tail 1 - erf loses all precision, so use Laplace's continued fraction there.
    far = fraction = ops.maximum(magnitude, _NORMAL_TAIL)
    for term in range(_FRACTION_TERMS, 0, -1):
        fraction = far + term / fraction
    far = -0.5 * far * far - ops.log(fraction * math.sqrt(2 * math.pi))
    tail = ops.where(magnitude > _NORMAL_TAIL, far, near)
    rest = ops.log1p(-ops.exp(tail))
    return ops.where(u < 0, tail, rest), ops.where(u < 0, rest, tail)


def _cloglog(ops: Ops, u: Array) -> tuple[Array, Array]:
    clipped = ops.where(u > _CLOGLOG_LIMIT, 0 * u + _CLOGLOG_LIMIT, u)
    # Beyond the limit, continue exp(u) along its tangent to avoid overflow.
    hazard = ops.exp(clipped) * (1 + (u - clipped))
    log_below = ops.log1mexp(-ops.maximum(hazard, math.exp(-_CLOGLOG_LIMIT - 1)))
    return ops.where(u < -_CLOGLOG_LIMIT, u, log_below), -hazard


# For each link: log G and log(1 - G), and the inverse of G.
_LINKS: dict[str, tuple[Callable[[Ops, Array], tuple[Array, Array]], Callable[[float], float]]] = {
    "logit": (_logit, lambda p: math.log(p / (1 - p))),
    "probit": (_probit, NormalDist().inv_cdf),
    "cloglog": (_cloglog, lambda p: math.log(-math.log(1 - p))),
}


@register_method
@dataclass(frozen=True)
class CumulativeLink(Method):
    """One score against ordered thresholds, with the negative log-likelihood of the level.

    The linear layer gives one score f, and P(Y<=k) = G(t_k - f), where G is the inverse of `link`.
    The thresholds t_k = t_0 + sum_{j<=k} a_j^2 are ordered for any learned a. The outputs
    (..., K-1) are f - t_k, and the loss of true rank y is -log P(Y=y).

    References: McCullagh, 1980; Vargas, Gutiérrez and Hervás-Martínez, 2020.
    """

    name = "cumulative-link"
    linear_bias = False

    link: str = "logit"

    def __post_init__(self) -> None:
        self._require("link", self.link in _LINKS, "logit, probit or cloglog")

    def width(self, num_levels: int) -> int:
        return num_levels - 1

    def linear_width(self, num_levels: int) -> int:
        return 1

    def parameters(self, num_levels: int) -> dict[str, np.ndarray]:
        # Spaced so that a score of zero makes all levels equally likely.
        quantile = _LINKS[self.link][1]
        thresholds = np.array([quantile(k / num_levels) for k in range(1, num_levels)])
        return {"first_threshold": thresholds[:1], "root_gaps": np.sqrt(np.diff(thresholds))}

    def outputs(self, ops: Ops, projected: Array, parameters: dict[str, Array]) -> Array:
        roots = parameters["root_gaps"]
        return projected - ops.cumsum(ops.concat([parameters["first_threshold"], roots * roots]))

    def log_probabilities(self, ops: Ops, outputs: Array, num_levels: int) -> Array:
        # OrdinalHead's outputs decrease by construction, but those of a user's layer may not.
        return log_differences(ops, *_LINKS[self.link][0](ops, -ops.cummin(outputs)))
