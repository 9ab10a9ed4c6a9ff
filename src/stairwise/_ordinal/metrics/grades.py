"""Metrics of predicted ranks: the kappas, accuracy, absolute error, recall, cost and coverage.

No rank may be missing here. A metric of one level has the key "<metric>:<rank>".
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stairwise._ordinal.metrics.resampling import Resamples, mean_of_defined
from stairwise._ordinal.metrics.weights import KAPPAS, disagreement, kappa_of_sums, quotient

Draws = dict[str, np.ndarray]
MEAN = "(mean)"  # The target under which `mean_over_targets` is listed.


def grade_metrics(
    truth: np.ndarray,
    given: np.ndarray,
    num_levels: int,
    resamples: Resamples,
    costs: np.ndarray | None = None,
) -> Draws:
    """Score each rater in `given` (raters, rows). Each metric is (raters, 1 + resamples)."""
    k = num_levels

    def sums(ranks: np.ndarray) -> np.ndarray:
        error = np.abs(ranks - truth)
        parts = (
            resamples.binned(ranks, k),
            resamples.binned(truth, k, error == 0),
            resamples.binned(truth, k, error),
            resamples.sums(error**2),
            resamples.sums(error <= 1),
        )
        return np.concatenate(parts, dtype=np.int64, casting="unsafe")

    group_sums = np.concatenate([resamples.binned(truth, k), *map(sums, given)])
    true_counts, rest = np.split(resamples.totals(group_sums), [k])
    given_counts, hits, errors, squares, within_one = np.split(
        rest.reshape(len(given), 3 * k + 2, -1), [k, 2 * k, 3 * k, 3 * k + 1], axis=1
    )
    rows = true_counts.sum(axis=0)
    observed = (rows - hits.sum(axis=1), errors.sum(axis=1), squares[:, 0])
    draws = {
        name: kappa_of_sums(total, true_counts, given_counts, disagreement(k, weighting))
        for (name, weighting), total in zip(KAPPAS.items(), observed, strict=True)
    }
    draws["accuracy"] = quotient(hits.sum(axis=1), rows)
    draws["within-one"] = quotient(within_one[:, 0], rows)
    draws["mae"] = quotient(errors.sum(axis=1), rows)
    draws["macro-mae"] = mean_of_defined(quotient(errors, true_counts), axis=1)
    if costs is not None:
        total_cost = np.concatenate([resamples.sums(costs[truth, ranks]) for ranks in given])
        draws["cost"] = quotient(resamples.totals(total_cost), rows)
    return draws | _per_level("recall", quotient(hits, true_counts))


def interval_metrics(
    truth: np.ndarray, low: np.ndarray, high: np.ndarray, num_levels: int, resamples: Resamples
) -> Draws:
    """Score prediction intervals (raters, rows) by their coverage and their mean width."""
    k = num_levels
    group_sums = [resamples.binned(truth, k)]
    for first, last in zip(low, high, strict=True):
        group_sums.append(resamples.binned(truth, k, (first <= truth) & (truth <= last)))
        group_sums.append(resamples.sums(last - first + 1))
    counts = np.concatenate(group_sums, dtype=np.int64, casting="unsafe")
    true_counts, rest = np.split(resamples.totals(counts), [k])
    covered, width = np.split(rest.reshape(len(low), k + 1, -1), [k], axis=1)
    rows = true_counts.sum(axis=0)
    return {
        "coverage": quotient(covered.sum(axis=1), rows),
        "interval-width": quotient(width[:, 0], rows),
        **_per_level("coverage", quotient(covered, true_counts)),
    }


def _per_level(metric: str, values: np.ndarray) -> Draws:
    return {f"{metric}:{rank}": values[:, rank] for rank in range(values.shape[1])}


def with_level_names(draws: Draws, levels: Sequence[str]) -> Draws:
    """Rename "<metric>:<rank>" to "<metric>:<level>", dropping those that are undefined."""
    named = {}
    for key, values in draws.items():
        metric, _, rank = key.partition(":")
        if not rank:
            named[metric] = values
        elif not np.isnan(values[..., 0]).all():
            named[f"{metric}:{levels[int(rank)]}"] = values
    return named


def mean_over_targets(draws: Sequence[Draws]) -> Draws:
    """Average each overall metric over the targets for which it is defined."""
    return {
        metric: mean_of_defined(np.stack([target[metric] for target in draws]))
        for metric in overall(draws[0])
    }


def overall(draws: Draws) -> Draws:
    """Keep the metrics that do not belong to a single level."""
    return {metric: values for metric, values in draws.items() if ":" not in metric}
