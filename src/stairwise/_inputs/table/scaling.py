"""Scaling that is robust to outliers, for table columns and for series."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

LIMIT = 4.0


def centre_and_spread(values: np.ndarray) -> tuple[float, float]:
    """Return the median, and the standard deviation with 2% winsorised at each end.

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
        # The values are nearly constant, as a rare flag is, so the exceptions set the scale.
        apart = np.abs(values[values != centre] - centre)
        spread = np.median(apart) / 2 if len(apart) else abs(centre) or 1.0
    else:
        spread = values.clip(low, high).std()
    spread = max(float(spread), 1e-30)
    digits = 1 - math.floor(math.log10(spread))
    return round(float(centre), digits), round(spread, digits)


def squash(values: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    """Compute standard scores, and clip them smoothly to `LIMIT`. NaN stays NaN."""
    scores = ((values - centre) / spread).clamp(-1e6, 1e6)
    return scores * torch.rsqrt(1 + (scores / LIMIT) ** 2)
