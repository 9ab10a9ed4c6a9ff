"""The cluster bootstrap as a matrix of weights, and intervals from its draws.

A figure's "draws" are an array whose last axis holds the figure on the sample itself, then on
each resample.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from stairwise._ordinal.metrics.weights import quotient

CONFIDENCE = 0.95
FEW_GROUPS = 30  # Bootstrap intervals are unreliable with fewer groups than this.
BLOCK = 2**21  # How many weights are converted to floats at a time.
EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class Resamples:
    """How often each group is drawn in each resample, and which group each row is in."""

    group: np.ndarray  # (rows,)
    weights: np.ndarray  # (1 + resamples, groups); the first row is the sample itself
    max_weight: int

    @classmethod
    def draw(cls, groups: np.ndarray, count: int, seed: int) -> Resamples:
        """Draw as many groups as there are, with replacement, `count` times."""
        names, group = np.unique(groups, return_inverse=True)
        size = len(names)
        # A weight is about Poisson(1) and at most `size`, so it fits a byte.
        weights = np.ones((1 + count, size), dtype=np.uint8)
        generator = np.random.default_rng(seed)
        for row in weights[1:]:
            row[:] = np.bincount(generator.integers(size, size=size), minlength=size)
        if size == 1:
            # Resamples of one group would all agree. Empty ones leave the intervals undefined.
            weights[1:] = 0
        return cls(group, weights, int(weights.max()))

    @classmethod
    def none(cls, rows: int) -> Resamples:
        """Return the sample with no resamples, for metrics that need no interval."""
        return cls(np.zeros(rows, dtype=np.intp), np.ones((1, 1), dtype=np.uint8), 1)

    @property
    def num_groups(self) -> int:
        return self.weights.shape[1]

    def of_rows(self, kept: np.ndarray) -> Resamples:
        """Restrict the same resamples to a subset of the rows."""
        return replace(self, group=self.group[kept])

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Add up `values` (rows,) within each group: (1, groups)."""
        return np.bincount(self.group, values, self.num_groups)[None]

    def binned(self, bins: np.ndarray, size: int, values: np.ndarray | None = None) -> np.ndarray:
        """Count rows, or add up their `values`, by bin and group: (size, groups)."""
        cells = np.bincount(bins * self.num_groups + self.group, values, size * self.num_groups)
        return cells.reshape(size, self.num_groups)

    def totals(self, sums: np.ndarray) -> np.ndarray:
        """Turn per-group sums (..., groups) into the draws of their totals (..., 1 + resamples)."""
        flat = sums.reshape(-1, self.num_groups)
        # Small counts are exact in float32, which multiplies twice as fast.
        fits_float32 = flat.dtype.kind == "i" and (
            int(flat.sum(axis=1).max()) * self.max_weight < EXACT_IN_FLOAT32
        )
        flat = flat.astype(np.float32 if fits_float32 else np.float64, copy=False)
        totals = np.empty((len(flat), len(self.weights)))
        step = max(1, BLOCK // self.num_groups)
        for start in range(0, len(self.weights), step):
            block = slice(start, start + step)
            totals[:, block] = flat @ self.weights[block].astype(flat.dtype).T
        return totals.reshape(*sums.shape[:-1], -1)


def mean_of_defined(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Average the values that are not NaN, giving NaN without a warning if there are none."""
    defined = ~np.isnan(values)
    return quotient(np.where(defined, values, 0).sum(axis=axis), defined.sum(axis=axis))


def percentile_interval(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take the central 95% of the defined resamples, extended to include the point estimate."""
    value, ordered = draws[..., 0], np.sort(draws[..., 1:], axis=-1)
    last = np.maximum((~np.isnan(ordered)).sum(axis=-1, keepdims=True) - 1, 0)
    position = last * np.array([1 - CONFIDENCE, 1 + CONFIDENCE]) / 2
    below = np.take_along_axis(ordered, np.floor(position).astype(np.intp), axis=-1)
    above = np.take_along_axis(ordered, np.ceil(position).astype(np.intp), axis=-1)
    ends = below + (above - below) * (position % 1)
    return np.minimum(ends[..., 0], value), np.maximum(ends[..., 1], value)


def simultaneous_interval(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute max-T intervals, with 95% joint coverage, for draws (figures, 1 + resamples)."""
    value = draws[:, 0]
    deviation = draws[:, 1:] - value[:, None]
    centred = deviation - mean_of_defined(deviation, axis=1)[:, None]
    # Round, so that floating-point noise between two equal figures is not taken for variance.
    error = np.sqrt(mean_of_defined(centred**2, axis=1)).round(12)
    largest = np.nan_to_num(quotient(np.abs(deviation), error[:, None])).max(axis=0)
    margin = np.quantile(largest, CONFIDENCE) * error
    return value - margin, value + margin
