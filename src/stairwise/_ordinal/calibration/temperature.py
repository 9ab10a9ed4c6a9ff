"""Calibration as softmax(scale * log p + shift): one temperature, and one bias per level."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from stairwise._ordinal.ops import NUMPY, Ops

# Crossed thresholds give a level no probability at all, and one such row would rule the fit.
FLOOR = -30.0
# On a long scale, though, an encoding's ordinary errors lie far below that.
DEEP_FLOOR = -1e6
# The log-likelihood that the deep floor must gain in order to be used.
CLEAR_GAIN = 2.0
# A scale below zero would turn a model that has learnt nothing upside down.
LEAST_SCALE = 1e-9
MOST_STEPS = 100


@dataclass(frozen=True)
class Scaling:
    scale: float
    shift: tuple[float, ...]
    floor: float

    @classmethod
    def fit(cls, log_probabilities: np.ndarray, ranks: np.ndarray) -> Scaling:
        """The most probable scaling under a unit normal prior around "change nothing".

        The prior weighs about as much as a few rows. It keeps the fit finite where a level is
        absent or the rows are few enough to be separated.
        """
        loss, usual = cls._fit_above(FLOOR, log_probabilities, ranks)
        if (log_probabilities >= FLOOR).all():
            return usual
        deep_loss, deep = cls._fit_above(DEEP_FLOOR, log_probabilities, ranks)
        return deep if deep_loss < loss - CLEAR_GAIN else usual

    @classmethod
    def _fit_above(
        cls, floor: float, log_probabilities: np.ndarray, ranks: np.ndarray
    ) -> tuple[float, Scaling]:
        scores = np.maximum(log_probabilities, floor)
        # Newton's method is slow to leave a start at which the softmax is saturated.
        start = np.zeros(1 + scores.shape[1])
        start[0] = FLOOR / scores.min(initial=FLOOR)
        loss, fitted = _newton(scores, ranks, start, free=slice(None))
        if fitted[0] < LEAST_SCALE:
            fitted[0] = LEAST_SCALE
            loss, fitted = _newton(scores, ranks, fitted, free=slice(1, None))
        return loss, cls(float(fitted[0]), tuple(fitted[1:].tolist()), floor)

    def apply(self, ops: Ops, log_probabilities: Any) -> Any:
        shift = ops.constant(np.array(self.shift), log_probabilities)
        return ops.softmax(self.scale * ops.maximum(log_probabilities, self.floor) + shift)


def _newton(
    scores: np.ndarray, ranks: np.ndarray, start: np.ndarray, *, free: slice
) -> tuple[float, np.ndarray]:
    """Minimise the convex loss over the `free` entries of (scale, *shift), with step halving."""
    size = len(start)
    centre = np.eye(size)[0]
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
            return loss, point - step
        for length in 0.5 ** np.arange(40):
            new_loss, p = assess(point - length * step)
            if new_loss <= loss - length * promised / 4:
                break
        point, loss = point - length * step, new_loss
    return loss, point
