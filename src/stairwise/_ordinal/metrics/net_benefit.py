"""Decision curves: the net benefit of acting on P(rank >= r) (Vickers and Elkin, 2006)."""

from __future__ import annotations

import numpy as np

from stairwise._ordinal.metrics.grades import Draws
from stairwise._ordinal.metrics.probabilities import at_least
from stairwise._ordinal.metrics.resampling import Resamples
from stairwise._ordinal.metrics.weights import quotient

THRESHOLDS = np.arange(1, 50) / 50


def net_benefit(
    truth: np.ndarray,
    probabilities: np.ndarray,
    resamples: Resamples,
    thresholds: np.ndarray = THRESHOLDS,
) -> Draws:
    """Compute the net benefit of one model's probabilities (rows, levels), and of treating all.

    At threshold probability t, a case is treated if P(rank >= r) is at least t. The net benefit is
    (true positives - false positives * t / (1 - t)) / cases. Treating nobody has a benefit of 0.

    Args:
        truth: The true ranks, none of them missing.
        probabilities: The level probabilities.
        resamples: The resamples of these rows.
        thresholds: Ascending threshold probabilities, all below 1.

    Returns:
        "net-benefit:<r>" and "net-benefit-all:<r>" for r from 1 to K-1, each
        (thresholds, 1 + resamples).
    """
    odds = (thresholds / (1 - thresholds))[:, None]
    bins = len(thresholds) + 1
    draws = {}
    for rank, risk in enumerate(at_least(probabilities).T, start=1):
        thresholds_reached = np.searchsorted(thresholds, risk, side="right")
        cells = np.where(truth >= rank, bins, 0) + thresholds_reached
        counts = resamples.totals(resamples.binned(cells, 2 * bins)).reshape(2, bins, -1)
        # Entry j counts the cases that reach at least j thresholds, so entry 0 counts them all.
        negatives, positives = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
        cases = negatives[0] + positives[0]
        draws[f"net-benefit:{rank}"] = quotient(positives[1:] - negatives[1:] * odds, cases)
        draws[f"net-benefit-all:{rank}"] = quotient(positives[0] - negatives[0] * odds, cases)
    return draws
