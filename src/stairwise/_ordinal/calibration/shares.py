"""Turn the readings of a case, which may be ranges of levels, into one soft label."""

from __future__ import annotations

import numpy as np

_TINY = 1e-12


def level_shares(ends: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Divide each case among its readings, and each range among its levels by their `weights`.

    Args:
        ends: The lowest and highest rank of each reading, or -1, shaped (cases, readers, 2).
        weights: Shaped (levels,) or (cases, levels), such as a model's probabilities.

    >>> level_shares(np.array([[[0, 0], [1, 2], [-1, -1]]]), np.ones(3)).round(3).tolist()
    [[0.5, 0.25, 0.25]]
    """
    levels = np.arange(weights.shape[-1])
    inside = (ends[..., :1] <= levels) & (levels <= ends[..., -1:])
    mass = inside * np.maximum(weights, _TINY)[..., None, :]
    shares = (mass / np.maximum(mass.sum(axis=-1, keepdims=True), _TINY)).sum(axis=1)
    return shares / np.maximum(shares.sum(axis=-1, keepdims=True), _TINY)
