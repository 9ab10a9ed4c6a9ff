"""Tuned cut points on the expected rank: the usual baseline for the max-kappa decoders."""

from __future__ import annotations

import numpy as np

from stairwise._ordinal.decoders.max_kappa import dinkelbach
from stairwise._ordinal.metrics.weights import KAPPAS, disagreement
from stairwise._ordinal.ops import Array, Ops

CANDIDATES_PER_LEVEL = 64
MAX_CANDIDATES = 1024


def expected_rank(ops: Ops, probabilities: Array) -> Array:
    """Return the mean rank (...) under level probabilities (..., K)."""
    return ops.sum(probabilities * ops.arange(probabilities.shape[-1], probabilities))


def cut(ops: Ops, score: Array, cuts: np.ndarray) -> Array:
    """Convert scores to ranks by counting the ascending `cuts` below each."""
    return ops.count(score[..., None] > ops.constant(cuts, score))


def fit_cuts(
    score: np.ndarray, ranks: np.ndarray, num_levels: int, metric: str, costs: np.ndarray | None
) -> np.ndarray:
    """Find the K-1 cuts that optimise `metric` on these rows, among candidates at quantiles."""
    if not len(ranks):
        return np.arange(num_levels - 1) + 0.5
    edges = _candidates(score, num_levels)
    cells = np.searchsorted(edges[1:-1], score) * num_levels + ranks
    counts = np.bincount(cells, minlength=(len(edges) - 1) * num_levels).reshape(-1, num_levels)
    return _best_cuts(edges, counts, metric, costs)


def refit_cuts(
    cuts: np.ndarray, score: np.ndarray, truth: np.ndarray, metric: str, costs: np.ndarray | None
) -> np.ndarray:
    """Refit `cuts` against `truth`, a distribution over the levels for each row.

    The rows say nothing about scores outside their range. A cut that would fall there keeps its
    old place if that is outside too, so that a level absent from a small sample can still be given.
    """
    edges = _candidates(score, truth.shape[1])
    counts = np.zeros((len(edges) - 1, truth.shape[1]))
    np.add.at(counts, np.searchsorted(edges[1:-1], score), truth)
    fitted = _best_cuts(edges, counts, metric, costs)
    fitted = np.where(fitted == edges[0], np.minimum(cuts, np.nextafter(score.min(), -1)), fitted)
    return np.where(fitted == edges[-1], np.maximum(cuts, score.max()), fitted)


def _best_cuts(
    edges: np.ndarray, counts: np.ndarray, metric: str, costs: np.ndarray | None
) -> np.ndarray:
    """Choose K-1 of the `edges`, given the true levels' counts between them, (bins, K)."""
    num_levels, true_counts = counts.shape[1], counts.sum(axis=0)
    if metric == "cost" and costs is not None:
        return edges[_optimal_steps(counts @ costs)]
    if metric in ("accuracy", "mae", "macro-mae"):
        weights = disagreement(num_levels, None if metric == "accuracy" else "linear")
        shares = counts / np.maximum(true_counts, 1) if metric == "macro-mae" else counts
        return edges[_optimal_steps(shares @ weights)]

    # BCE and EMD do not depend on the decoder, so their studies tune for the default metric.
    weights = disagreement(num_levels, KAPPAS.get(metric, "quadratic"))
    observed = counts @ weights
    expected = np.outer(counts.sum(axis=1), true_counts @ weights / counts.sum())
    bins = np.arange(len(counts))

    def solve(ratio: float) -> tuple[np.ndarray, float, float]:
        steps = _optimal_steps(observed - ratio * expected)
        given = np.searchsorted(steps, bins, side="right")
        return steps, observed[bins, given].sum(), expected[bins, given].sum()

    return edges[dinkelbach(solve)]


def _candidates(score: np.ndarray, num_levels: int) -> np.ndarray:
    """List midpoints between neighbouring scores, and one cut beyond each end of the scale."""
    distinct = np.unique(score)
    midpoints = (distinct[:-1] + distinct[1:]) / 2
    limit = min(CANDIDATES_PER_LEVEL * num_levels, MAX_CANDIDATES)
    if len(midpoints) > limit:
        midpoints = midpoints[np.linspace(0, len(midpoints) - 1, limit).astype(np.intp)]
    return np.concatenate([[-1.0], midpoints, [float(num_levels)]])


def _optimal_steps(cost: np.ndarray) -> np.ndarray:
    """Assign non-decreasing ranks to bins at the least total `cost`, by dynamic programming.

    `cost` is (bins, K). The result is the first bin of each rank above 0.
    """
    running = np.vstack([np.zeros(cost.shape[1]), cost.cumsum(axis=0)]).T
    # best[j] is the least cost of the first j bins, using only the ranks considered so far.
    best, entries = running[0], []
    for total in running[1:]:
        entries.append(best - total)
        best = np.minimum.accumulate(entries[-1]) + total
    steps = [len(cost)]
    for entry in reversed(entries):
        steps.append(int(entry[: steps[-1] + 1].argmin()))
    return np.array(steps[:0:-1])
