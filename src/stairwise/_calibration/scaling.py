"""Calibration as softmax(scale * log p + shift): one temperature, and one bias per level."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from stairwise._ops import NUMPY, Ops

# Crossed thresholds give a level no probability at all, and one such row would rule the fit.
FLOOR = -30.0
# A scale below zero would turn a model that has learnt nothing upside down.
LEAST_SCALE = 1e-3
MOST_STEPS = 100


@dataclass(frozen=True)
class Scaling:
    scale: float
    shift: tuple[float, ...]

    @classmethod
    def fit(cls, log_probabilities: np.ndarray, ranks: np.ndarray) -> Scaling:
        """The most probable scaling under a unit normal prior around "change nothing".

        The prior weighs about as much as a few rows. It keeps the fit finite where a level is
        absent or the rows are few enough to be separated.
        """
        scores = np.maximum(log_probabilities, FLOOR)
        centre = np.concatenate([[1.0], np.zeros(scores.shape[1])])
        fitted = _newton(scores, ranks, centre, start=centre, free=slice(None))
        if fitted[0] < LEAST_SCALE:
            fitted[0] = LEAST_SCALE
            fitted = _newton(scores, ranks, centre, start=fitted, free=slice(1, None))
        return cls(float(fitted[0]), tuple(fitted[1:].tolist()))

    def apply(self, ops: Ops, log_probabilities: Any) -> Any:
        shift = ops.constant(np.array(self.shift), log_probabilities)
        return ops.softmax(self.scale * ops.maximum(log_probabilities, FLOOR) + shift)


def _newton(
    scores: np.ndarray, ranks: np.ndarray, centre: np.ndarray, *, start: np.ndarray, free: slice
) -> np.ndarray:
    """Minimise the convex loss over the `free` entries of (scale, *shift), with step halving."""
    size = len(centre)
    true_score = scores[np.arange(len(ranks)), ranks].sum()
    observed = np.concatenate([[true_score], np.bincount(ranks, minlength=size - 1)])

    def assess(point: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = NUMPY.log_softmax(point[0] * scores + point[1:])
        prior = ((point - centre) ** 2).sum() / 2
        return prior - log_p[np.arange(len(ranks)), ranks].sum(), np.exp(log_p)

    point = start.copy()
    loss, p = assess(point)
    for _ in range(MOST_STEPS):
        mean_score = np.einsum("nk,nk->n", p, scores)
        spread = scores - mean_score[:, None]
        mass = p.sum(axis=0)
        gradient = np.concatenate([[mean_score.sum()], mass]) - observed + point - centre
        hessian = np.eye(size)
        hessian[0, 0] += np.einsum("nk,nk,nk->", p, spread, spread)
        hessian[0, 1:] = hessian[1:, 0] = np.einsum("nk,nk->k", p, spread)
        hessian[1:, 1:] += np.diag(mass) - p.T @ p
        step = np.zeros(size)
        step[free] = np.linalg.solve(hessian[free, free], gradient[free])
        promised = gradient @ step
        if promised <= 1e-10 * (1 + loss):
            return point - step
        for length in 0.5 ** np.arange(40):
            new_loss, p = assess(point - length * step)
            if new_loss <= loss - length * promised / 4:
                break
        point, loss = point - length * step, new_loss
    return point
