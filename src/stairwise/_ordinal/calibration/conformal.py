"""Conformal intervals of adjacent levels: ordinal APS (Lu, Angelopoulos and Pomerantz, 2022)."""

from __future__ import annotations

import math

import numpy as np


def fit_mass(
    probabilities: np.ndarray, ranks: np.ndarray, coverage: float, repeats: int = 1
) -> float:
    """Find the least probability mass at which intervals cover `coverage` of new true levels.

    Each case has `repeats` rows. They are no new cases, so the margin for a small sample stays.
    """
    rows = len(ranks)
    # Round before the ceiling, because 0.07 * 100 is slightly above 7 in floating point.
    needed = repeats * max(1, math.ceil(round((rows / repeats + 1) * coverage, 9)))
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
    """Compute each level's conformity score: the interval's mass just before the level joins it.

    An interval starts at the mode and grows by its likelier neighbour.
    """
    count, num_levels = probabilities.shape
    # Padding of -1 is less likely than any level, so at one end the interval grows the other way.
    padded = np.pad(probabilities, ((0, 0), (1, 1)), constant_values=-1.0).ravel()
    before = np.zeros(len(padded))
    low = high = np.arange(count) * (num_levels + 2) + probabilities.argmax(axis=1) + 1
    mass = padded[low]
    for _ in range(num_levels - 1):
        upward = padded[high + 1] >= padded[low - 1]
        low, high = np.where(upward, low, low - 1), np.where(upward, high + 1, high)
        entering = np.where(upward, high, low)
        before[entering] = mass
        mass = mass + padded[entering]
    return np.minimum(before.reshape(count, num_levels + 2)[:, 1:-1], 1.0)
