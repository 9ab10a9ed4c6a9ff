"""Agreement among several readers: Fleiss' kappa, Gwet's AC2 and Krippendorff's alpha."""

from __future__ import annotations

import numpy as np

from stairwise._ordinal.metrics.grades import Draws
from stairwise._ordinal.metrics.resampling import Resamples
from stairwise._ordinal.metrics.weights import disagreement, quotient


def reader_agreement(ranks: np.ndarray, num_levels: int, resamples: Resamples) -> Draws:
    """Score the agreement within `ranks` (cases, readers), where -1 marks a skipped case.

    Fleiss' kappa is unweighted. Gwet's AC2 has the quadratic agreement weights
    1 - (j - k)^2 / (K - 1)^2 over the whole scale. In both, a case with a single reading counts
    only towards chance agreement, as in irrCAC. Krippendorff's alpha uses his ordinal distance,
    and only cases with two or more readings.

    Returns:
        "fleiss-kappa", "gwet-ac2" and "krippendorff-alpha", each (1 + resamples,).
    """
    votes = np.stack([(ranks == rank).sum(axis=1) for rank in range(num_levels)], dtype=float)
    readings = votes.sum(axis=0)
    quadratic = disagreement(num_levels, "quadratic") / (num_levels - 1) ** 2

    def observed(weights: np.ndarray) -> np.ndarray:
        """Average the disagreement over each case's pairs of readers, and then over cases."""
        pairs = np.maximum(readings * (readings - 1), 1)
        per_case = (votes * (weights @ votes)).sum(axis=0) / pairs
        return quotient(*_totals(np.stack([per_case, readings >= 2]), resamples))

    level_totals = _totals(votes / np.maximum(readings, 1), resamples)
    shares = quotient(level_totals, level_totals.sum(axis=0))
    # This is the chance that two independent readings differ.
    diversity = (shares * (1 - shares)).sum(axis=0)
    gwet_chance = (1 - quadratic).sum() / (num_levels * (num_levels - 1)) * diversity
    return {
        "fleiss-kappa": 1 - quotient(observed(disagreement(num_levels)), diversity),
        "gwet-ac2": 1 - quotient(observed(quadratic), 1 - gwet_chance),
        "krippendorff-alpha": _ordinal_alpha(votes * (readings >= 2), resamples),
    }


def _ordinal_alpha(votes: np.ndarray, resamples: Resamples) -> np.ndarray:
    """Compute alpha from the votes (levels, cases) of cases with two or more readings."""
    level_totals = _totals(votes, resamples)
    total = level_totals.sum(axis=0)
    # The ordinal distance between two levels is the squared difference of their midranks.
    midranks = level_totals.cumsum(axis=0) - level_totals / 2 - total / 2
    other_readings = np.maximum(votes.sum(axis=0) - 1, 1)
    observed = np.zeros_like(total)
    for rank in range(len(votes) - 1):
        coincidences = _totals(votes[rank] * votes[rank + 1 :] / other_readings, resamples)
        observed += (coincidences * (midranks[rank + 1 :] - midranks[rank]) ** 2).sum(axis=0)
    expected = total * (level_totals * midranks**2).sum(axis=0)
    return 1 - quotient((total - 1) * observed, expected)


def _totals(values: np.ndarray, resamples: Resamples) -> np.ndarray:
    """Turn values (figures, cases) into the draws of their totals (figures, 1 + resamples)."""
    return resamples.totals(np.concatenate([resamples.sums(row) for row in values]))
