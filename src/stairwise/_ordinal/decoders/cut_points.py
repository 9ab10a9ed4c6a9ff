"""Tuned cut points on one score, the expected rank: the baseline for the max-kappa decoders."""

from __future__ import annotations

from typing import Any

import numpy as np

from stairwise._ordinal.decoders.max_kappa import best_attempt
from stairwise._ordinal.metrics.weights import KAPPAS, disagreement
from stairwise._ordinal.ops import Ops

CANDIDATES_PER_LEVEL = 64
MOST_CANDIDATES = 1024


def expected_rank(ops: Ops, probabilities: Any) -> Any:
    return ops.sum(probabilities * ops.arange(probabilities.shape[-1], probabilities))


def cut(ops: Ops, score: Any, cuts: np.ndarray) -> Any:
    """How many of the rising `cuts` lie below each score."""
    return ops.count(score[..., None] > ops.constant(cuts, score))


def fit_cuts(
    score: np.ndarray, ranks: np.ndarray, num_levels: int, metric: str, costs: np.ndarray | None
) -> np.ndarray:
    """The K-1 cuts with the best `metric` on these rows, exactly, among candidates at quantiles."""
    if not len(ranks):
        return np.arange(num_levels - 1) + 0.5
    edges = _candidates(score, num_levels)
    cells = np.searchsorted(edges[1:-1], score) * num_levels + ranks
    counts = np.bincount(cells, minlength=(len(edges) - 1) * num_levels).reshape(-1, num_levels)
    present = counts.sum(axis=0)
    if metric == "cost" and costs is not None:
        return edges[_cheapest_steps(counts @ costs)]
    if metric in ("accuracy", "mae", "macro-mae"):
        weights = disagreement(num_levels, None if metric == "accuracy" else "linear")
        shares = counts / np.maximum(present, 1) if metric == "macro-mae" else counts
        return edges[_cheapest_steps(shares @ weights)]

    # BCE and EMD do not depend on the decoder, so their studies tune for the default metric.
    weights = disagreement(num_levels, KAPPAS.get(metric, "quadratic"))
    observed = counts @ weights
    expected = np.outer(counts.sum(axis=1), present @ weights / len(ranks))
    bins = np.arange(len(counts))

    def attempt(ratio: float) -> tuple[np.ndarray, float, float]:
        steps = _cheapest_steps(observed - ratio * expected)
        given = np.searchsorted(steps, bins, side="right")
        return steps, observed[bins, given].sum(), expected[bins, given].sum()

    return edges[best_attempt(attempt)]


def _candidates(score: np.ndarray, num_levels: int) -> np.ndarray:
    """Midpoints between neighbouring scores, and one cut beyond each end of the scale."""
    distinct = np.unique(score)
    middles = (distinct[:-1] + distinct[1:]) / 2
    most = min(CANDIDATES_PER_LEVEL * num_levels, MOST_CANDIDATES)
    if len(middles) > most:
        middles = middles[np.linspace(0, len(middles) - 1, most).astype(np.intp)]
    return np.concatenate([[-1.0], middles, [float(num_levels)]])


def _cheapest_steps(price: np.ndarray) -> np.ndarray:
    """The first bin of each rank above 0, in the rising assignment of least `price` (bins, K)."""
    running = np.vstack([np.zeros(price.shape[1]), price.cumsum(axis=0)]).T
    # best[j] is the least price of the first j bins, using the ranks seen so far.
    best, entries = running[0], []
    for total in running[1:]:
        entries.append(best - total)
        best = np.minimum.accumulate(entries[-1]) + total
    steps = [len(price)]
    for entry in reversed(entries):
        steps.append(int(entry[: steps[-1] + 1].argmin()))
    return np.array(steps[:0:-1])
