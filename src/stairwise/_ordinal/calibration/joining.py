"""Join the probabilities that several inputs give for one target, by a multinomial regression.

The logit of level k is b[k] + Σ w[i] log p[i, k] + s[k] Σ v[i] E[i], where p[i] are the
probabilities from input i, E[i] their mean position on the scale, and s[k] the position of level
k, from -1 to 1. Independent evidence multiplies, which the first sum does with weights near one.
The second lets a weak input shift the grade up or down without blurring a strong one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from stairwise._ordinal.ops import NUMPY, Array, Ops

SMALLEST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Joining:
    """The weights `w`, the slopes `v` and the biases `b`."""

    weights: tuple[float, ...]
    slopes: tuple[float, ...]
    biases: tuple[float, ...]

    @classmethod
    def fit(cls, probabilities: Sequence[np.ndarray], shares: np.ndarray) -> Joining:
        """Fit to soft labels (cases, levels), under a unit normal prior around the plain average.

        A case with no label has shares of zero, and so no effect.
        """
        inputs, levels = len(probabilities), shares.shape[1]
        terms = np.stack(_terms(NUMPY, probabilities), axis=-1)
        centre = np.concatenate([np.full(inputs, 1 / inputs), np.zeros(inputs + levels)])

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            log_p = NUMPY.log_softmax(terms @ point[:-levels] + point[-levels:])
            residuals = np.exp(log_p) * shares.sum(axis=1, keepdims=True) - shares
            gradient = np.concatenate([np.tensordot(residuals, terms, 2), residuals.sum(axis=0)])
            prior = np.square(point - centre).sum() / 2
            return prior - np.vdot(shares, log_p), gradient + point - centre

        # An input's probabilities never count against themselves.
        bounds = [(0, None)] * inputs + [(None, None)] * (inputs + levels)
        fitted = minimize(objective, centre, jac=True, bounds=bounds, tol=1e-12).x
        return cls(*(tuple(each.tolist()) for each in np.split(fitted, [inputs, 2 * inputs])))

    def apply(self, ops: Ops, probabilities: Sequence[Array]) -> Array:
        """Return the joint log-probabilities."""
        logits = ops.constant(np.array(self.biases), probabilities[0])
        factors = (*self.weights, *self.slopes)
        for factor, term in zip(factors, _terms(ops, probabilities), strict=True):
            logits = logits + factor * term
        return ops.log_softmax(logits)


def _terms(ops: Ops, probabilities: Sequence[Array]) -> list[Array]:
    positions = ops.constant(np.linspace(-1, 1, probabilities[0].shape[-1]), probabilities[0])
    logs = [ops.log(ops.maximum(each, SMALLEST_PROBABILITY)) for each in probabilities]
    return logs + [(each @ positions[:, None]) * positions for each in probabilities]
