"""The metrics of level probabilities: BCE, EMD, calibration error and each threshold's AUROC."""

from __future__ import annotations

import numpy as np

from stairwise._ordinal.metrics.grades import Draws
from stairwise._ordinal.metrics.resampling import Resamples, mean_of_defined
from stairwise._ordinal.metrics.weights import quotient

BINS = 10
TINY = np.finfo(float).tiny


def row_losses(truth: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """Compute each row's cross-entropy, summed over thresholds, and its expected distance."""
    ranks = np.arange(probabilities.shape[1])
    at_most = probabilities[:, :-1].cumsum(axis=1)
    on_true_side = np.where(truth[:, None] >= ranks[1:], at_least(probabilities), at_most)
    return {
        "bce": -np.log(on_true_side.clip(TINY, 1)).sum(axis=1),
        "emd": (probabilities * np.abs(ranks - truth[:, None])).sum(axis=1),
    }


def probability_metrics(
    truth: np.ndarray, probabilities: np.ndarray, resamples: Resamples
) -> Draws:
    """Score one model's (rows, levels) probabilities: metric -> (1 + resamples,)."""
    k = probabilities.shape[1]
    losses = row_losses(truth, probabilities)
    lines = [resamples.binned(truth, k), *map(resamples.sums, losses.values())]
    for rank, risk in enumerate(at_least(probabilities).T, start=1):
        reached = truth >= rank
        lines.append(resamples.binned(_bins(risk), BINS, risk - reached))
        lines.append(resamples.binned(reached.astype(np.intp), 2, _placements(risk, reached)))
    present, loss, rest = np.split(resamples.totals(np.concatenate(lines)), [k, k + len(losses)])
    gaps, placed = np.split(rest.reshape(k - 1, BINS + 2, -1), [BINS], axis=1)
    rows = present.sum(axis=0)
    draws = dict(zip(losses, quotient(loss, rows), strict=True))

    # Noise inflates an absolute gap, so recentre the resamples on the point estimate.
    error = quotient(np.abs(gaps).sum(axis=1).mean(axis=0), rows)
    error[1:] = np.maximum(error[1:] - mean_of_defined(error[1:]) + error[0], 0)
    draws["calibration-error"] = error

    # AUROC is the mean placement of either class. Resampling both means gives it to first order.
    negatives = present.cumsum(axis=0)[:-1]
    of_negatives = quotient(placed[:, 0], negatives)
    of_positives = quotient(placed[:, 1], rows - negatives)
    areas = (of_positives + (of_negatives - of_negatives[:, :1])).clip(0, 1)
    return draws | {f"auroc:{rank}": area for rank, area in enumerate(areas, start=1)}


def reliability(
    truth: np.ndarray, probabilities: np.ndarray
) -> list[tuple[int, float, float, int]]:
    """List (rank, mean predicted P(Y>=rank), observed share, rows) for each non-empty bin."""
    lines = []
    for rank, risk in enumerate(at_least(probabilities).T, start=1):
        bins = _bins(risk)
        count, predicted, observed = (
            np.bincount(bins, values, BINS) for values in (None, risk, truth >= rank)
        )
        lines += [
            (rank, predicted[b] / count[b], observed[b] / count[b], count[b])
            for b in np.flatnonzero(count)
        ]
    return lines


def at_least(probabilities: np.ndarray) -> np.ndarray:
    """P(rank >= 1), ..., P(rank >= K-1), summed from the top so that small tails stay exact."""
    return probabilities[:, :0:-1].cumsum(axis=1)[:, ::-1]


def _bins(risk: np.ndarray) -> np.ndarray:
    return np.minimum((risk * BINS).astype(np.intp), BINS - 1)


def _placements(score: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Compute DeLong's placements: the share of the other class ordered correctly with a row.

    A tie counts as one half.
    """
    distinct, position = np.unique(score, return_inverse=True)
    positives = np.bincount(position, positive, len(distinct))
    negatives = np.bincount(position, ~positive, len(distinct))
    negatives_below = (negatives.cumsum() - negatives / 2) / max(negatives.sum(), 1)
    positives_above = 1 - (positives.cumsum() - positives / 2) / max(positives.sum(), 1)
    return np.where(positive, negatives_below[position], positives_above[position])
