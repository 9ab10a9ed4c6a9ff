"""Scaling that wild values cannot upset, for table columns and for series."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

LIMIT = 4.0


def centre_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The median, and the standard deviation after the outer 2% at each end are pulled in.

    Both are rounded, so that a saved model quotes no measurement exactly.

    >>> centre_and_spread(np.array([*range(100), 1e9]))
    (50.0, 29.0)
    """
    if not len(values):
        return 0.0, 1.0
    values = values.astype(np.float64)
    low = np.quantile(values, 0.02, method="higher")
    centre, high = np.quantile(values, [0.5, 0.98], method="lower")
    if low == high:
        # Nearly constant, as a rare flag is: scale by how far its exceptions lie.
        apart = np.abs(values[values != centre] - centre)
        spread = np.median(apart) / 2 if len(apart) else abs(centre) or 1.0
    else:
        spread = values.clip(low, high).std()
    spread = max(float(spread), 1e-30)
    digits = 1 - math.floor(math.log10(spread))
    return round(float(centre), digits), round(spread, digits)


def squash(values: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    """Standard scores, bent smoothly so that none passes `LIMIT`. NaN stays NaN."""
    scores = ((values - centre) / spread).clamp(-1e6, 1e6)
    return scores * torch.rsqrt(1 + (scores / LIMIT) ** 2)
