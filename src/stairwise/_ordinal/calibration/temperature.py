"""Calibration as softmax(scale * log p + shift): one temperature, and one bias per level."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stairwise._ordinal.calibration.shares import level_shares
from stairwise._ordinal.ops import NUMPY, Array, Ops

# Log-probabilities are clipped here. Crossed thresholds give a level a probability of zero, and
# a single such row would otherwise dominate the fit.
FLOOR = -30.0
# On a long scale, an encoding's ordinary errors lie far below FLOOR, so this one is also tried.
DEEP_FLOOR = -1e6
# The deep floor is used only if it improves the log-likelihood by this much.
MIN_GAIN = 2.0
# A negative scale would reverse the predictions of an uninformative model.
MIN_SCALE = 1e-9
MAX_ITERATIONS = 100
RANGE_ROUNDS = 10


@dataclass(frozen=True)
class Scaling:
    """The inverse temperature, the bias of each level, and the floor of the log-probabilities."""

    scale: float
    shift: tuple[float, ...]
    floor: float

    @classmethod
    def fit(cls, log_probabilities: np.ndarray, ranks: np.ndarray) -> Scaling:
        """Fit the maximum a posteriori scaling, under a unit normal prior around the identity.

        The prior has about the weight of a few rows. It keeps the fit finite when a level is
        absent or the rows are perfectly separated. `ranks` may also be soft labels (rows, levels).
        """
        loss, usual = cls._fit_with_floor(FLOOR, log_probabilities, ranks)
        if (log_probabilities >= FLOOR).all():
            return usual
        deep_loss, deep = cls._fit_with_floor(DEEP_FLOOR, log_probabilities, ranks)
        return deep if deep_loss < loss - MIN_GAIN else usual

    @classmethod
    def fit_readings(cls, log_probabilities: np.ndarray, ends: np.ndarray) -> Scaling:
        """Fit to readings (rows, readers, 2), of which some may be ranges or skipped.

        Ranges count by their likelihood, through expectation-maximisation. Leaving them out would
        bias the fit, since a label such as ">=2" is given to the higher levels only.
        """
        known = (ends[..., 0] >= 0).any(axis=1)
        scores, ends = log_probabilities[known], ends[known]
        scaling = cls(1.0, (0.0,) * scores.shape[1], FLOOR)
        for _ in range(RANGE_ROUNDS if (ends[..., 0] != ends[..., 1]).any() else 1):
            scaling = cls.fit(scores, level_shares(ends, scaling.apply(NUMPY, scores)))
        return scaling

    @classmethod
    def _fit_with_floor(
        cls, floor: float, log_probabilities: np.ndarray, ranks: np.ndarray
    ) -> tuple[float, Scaling]:
        scores = np.maximum(log_probabilities, floor)
        # Start at a small scale, because Newton's method is slow where the softmax is saturated.
        start = np.zeros(1 + scores.shape[1])
        start[0] = FLOOR / scores.min(initial=FLOOR)
        loss, fitted = _newton(scores, ranks, start, free=slice(None))
        if fitted[0] < MIN_SCALE:
            fitted[0] = MIN_SCALE
            loss, fitted = _newton(scores, ranks, fitted, free=slice(1, None))
        return loss, cls(float(fitted[0]), tuple(fitted[1:].tolist()), floor)

    def apply(self, ops: Ops, log_probabilities: Array) -> Array:
        shift = ops.constant(np.array(self.shift), log_probabilities)
        return ops.softmax(self.scale * ops.maximum(log_probabilities, self.floor) + shift)


def _newton(
    scores: np.ndarray, ranks: np.ndarray, start: np.ndarray, *, free: slice
) -> tuple[float, np.ndarray]:
    """Minimise the convex loss over the `free` entries of (scale, *shift), with step halving."""
    size = len(start)
    centre = np.eye(size)[0]
    truth = ranks if ranks.ndim == 2 else np.eye(size - 1)[ranks]
    observed = np.concatenate([[np.vdot(truth, scores)], truth.sum(axis=0)])

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = NUMPY.log_softmax(point[0] * scores + point[1:])
        prior = ((point - centre) ** 2).sum() / 2
        return prior - np.vdot(truth, log_p), np.exp(log_p)

    point = start.copy()
    loss, p = objective(point)
    for _ in range(MAX_ITERATIONS):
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
        decrement = gradient @ step
        if decrement <= 1e-10 * (1 + loss):
            return loss, point - step
        for length in 0.5 ** np.arange(40):
            new_loss, p = objective(point - length * step)
            if new_loss <= loss - length * decrement / 4:
                break
        point, loss = point - length * step, new_loss
    return loss, point
