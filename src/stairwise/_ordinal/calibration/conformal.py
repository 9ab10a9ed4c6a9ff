"""Conformal intervals of adjacent levels: ordinal APS (Lu, Angelopoulos and Pomerantz, 2022)."""

from __future__ import annotations

import math

import numpy as np


def fit_mass(probabilities: np.ndarray, ranks: np.ndarray, coverage: float) -> float:
    """The least mass up to which intervals must grow to hold `coverage` of new true levels."""
    rows = len(ranks)
    # Rounded first: 0.07 * 100 is a hair above 7 in floating point.
    needed = max(1, math.ceil(round((rows + 1) * coverage, 9)))
    if needed > rows:
        return 1.0
    scores = _mass_before(probabilities)[np.arange(rows), ranks]
    return float(np.partition(scores, needed - 1)[needed - 1])


def bounds(probabilities: np.ndarray, mass: float) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest rank of each row's interval.

    >>> bounds(np.array([[0.1, 0.5, 0.3, 0.1]]), 0.6)
    (array([1]), array([2]))
    """
    inside = _mass_before(probabilities) <= mass
    low = inside.argmax(axis=1)
    return low, low + inside.sum(axis=1) - 1


def _mass_before(probabilities: np.ndarray) -> np.ndarray:
    """Grow each interval from the mode by its likelier neighbour; note its mass as levels enter."""
    count, num_levels = probabilities.shape
    # Walls of -1 on both sides lose to any level, so growth goes on at the other end.
    walled = np.pad(probabilities, ((0, 0), (1, 1)), constant_values=-1.0).ravel()
    before = np.zeros(len(walled))
    low = high = np.arange(count) * (num_levels + 2) + probabilities.argmax(axis=1) + 1
    gathered = walled[low]
    for _ in range(num_levels - 1):
        upward = walled[high + 1] >= walled[low - 1]
        low, high = low - ~upward, high + upward
        entering = np.where(upward, high, low)
        before[entering] = gathered
        gathered = gathered + walled[entering]
    return np.minimum(before.reshape(count, num_levels + 2)[:, 1:-1], 1.0)
