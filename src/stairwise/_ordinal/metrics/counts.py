"""The counts behind each metric that is a proportion: n rows of N, from how many groups."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stairwise._ordinal.metrics.resampling import Resamples


class Count(NamedTuple):
    """A proportion's numerator and denominator in rows, and the groups in its denominator.

    Each is (raters,).
    """

    numerator: np.ndarray
    denominator: np.ndarray
    groups: np.ndarray


Counts = dict[str, Count]


def flag_counts(positive: np.ndarray, flags: np.ndarray, resamples: Resamples) -> Counts:
    """Count the proportions of `flag_metrics`, from the same arguments."""
    correct = flags == positive
    eligible = {"sensitivity": positive, "specificity": ~positive, "ppv": flags, "npv": ~flags}
    return {metric: _count(correct, rows, resamples) for metric, rows in eligible.items()}


def grade_counts(
    truth: np.ndarray, given: np.ndarray, num_levels: int, resamples: Resamples
) -> Counts:
    """Count the proportions of `grade_metrics` and `threshold_metrics`."""
    counts = {
        "accuracy": _count(given == truth, truth >= 0, resamples),
        "within-one": _count(np.abs(given - truth) <= 1, truth >= 0, resamples),
    }
    for rank in range(num_levels):
        counts[f"recall:{rank}"] = _count(given == truth, truth == rank, resamples)
    for rank in range(1, num_levels):
        for metric, count in flag_counts(truth >= rank, given >= rank, resamples).items():
            counts[f"{metric}:{rank}"] = count
    return counts


def coverage_counts(
    truth: np.ndarray, low: np.ndarray, high: np.ndarray, num_levels: int, resamples: Resamples
) -> Counts:
    """Count the proportions of `interval_metrics`, from the same arguments."""
    covered = (low <= truth) & (truth <= high)
    counts = {"coverage": _count(covered, truth >= 0, resamples)}
    for rank in range(num_levels):
        counts[f"coverage:{rank}"] = _count(covered, truth == rank, resamples)
    return counts


def _count(success: np.ndarray, eligible: np.ndarray, resamples: Resamples) -> Count:
    eligible = np.broadcast_to(eligible, success.shape)
    groups = [np.count_nonzero(np.bincount(resamples.group[rows])) for rows in eligible]
    return Count((success & eligible).sum(axis=1), eligible.sum(axis=1), np.array(groups))
