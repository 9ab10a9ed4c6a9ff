"""Sample weights: their validation, and a sample of rows that stands for the weighted rows."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from stairwise._errors import StairwiseError


def read_sample_weight(given: ArrayLike, ranks: np.ndarray) -> np.ndarray:
    """Return one weight per row, scaled so that the largest is 1."""
    weights = np.asarray(given, dtype=float)
    if not weights.ndim:
        weights = np.full(len(ranks), weights)
    if weights.shape != ranks.shape:
        raise StairwiseError(
            f"sample_weight has the shape {weights.shape}. Give one weight per row: {ranks.shape}."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise StairwiseError("sample_weight must be finite and not negative.")
    if len(np.unique(ranks[weights > 0])) < 2:
        raise StairwiseError(
            "sample_weight is zero for all rows, or all but one class. Training needs two or more."
        )
    return weights / weights.max()


def proportional_rows(weights: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Draw as many rows as there are, each in proportion to its weight, by systematic sampling.

    Equal weights give every row once. Sorting by rank gives each level its share to within a row.

    >>> proportional_rows(np.array([2, 1, 0.25, 0.75]), np.array([0, 0, 1, 1])).tolist()
    [0, 0, 1, 3]
    """
    order = np.argsort(ranks, kind="stable")
    ends = weights[order].cumsum() / weights.mean()
    return np.sort(order[np.searchsorted(ends, np.arange(len(weights)) + 0.5)])
