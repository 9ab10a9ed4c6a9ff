"""The metrics of given levels: the kappas, accuracy, absolute error, recall, cost, coverage.

Ranks here have none missing. A figure per level is keyed "<metric>:<rank>".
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
    """Score each line of `given` (raters, rows): metric -> (raters, 1 + resamples)."""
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

    lines = np.concatenate([resamples.binned(truth, k), *map(sums, given)])
    present, rest = np.split(resamples.totals(lines), [k])
    chosen, hits, errors, squares, near = np.split(
        rest.reshape(len(given), 3 * k + 2, -1), [k, 2 * k, 3 * k, 3 * k + 1], axis=1
    )
    rows = present.sum(axis=0)
    observed = (rows - hits.sum(axis=1), errors.sum(axis=1), squares[:, 0])
    draws = {
        name: kappa_of_sums(total, present, chosen, disagreement(k, weighting))
        for (name, weighting), total in zip(KAPPAS.items(), observed, strict=True)
    }
    draws["accuracy"] = quotient(hits.sum(axis=1), rows)
    draws["within-one"] = quotient(near[:, 0], rows)
    draws["mae"] = quotient(errors.sum(axis=1), rows)
    draws["macro-mae"] = mean_of_defined(quotient(errors, present), axis=1)
    if costs is not None:
        paid = np.concatenate([resamples.sums(costs[truth, ranks]) for ranks in given])
        draws["cost"] = quotient(resamples.totals(paid), rows)
    return draws | _per_level("recall", quotient(hits, present))


def interval_metrics(
    truth: np.ndarray, low: np.ndarray, high: np.ndarray, num_levels: int, resamples: Resamples
) -> Draws:
    """Score intervals of levels (raters, rows): how often they hold the truth, and their size."""
    k = num_levels
    lines = [resamples.binned(truth, k)]
    for first, last in zip(low, high, strict=True):
        lines.append(resamples.binned(truth, k, (first <= truth) & (truth <= last)))
        lines.append(resamples.sums(last - first + 1))
    counts = np.concatenate(lines, dtype=np.int64, casting="unsafe")
    present, rest = np.split(resamples.totals(counts), [k])
    held, width = np.split(rest.reshape(len(low), k + 1, -1), [k], axis=1)
    rows = present.sum(axis=0)
    return {
        "coverage": quotient(held.sum(axis=1), rows),
        "interval-width": quotient(width[:, 0], rows),
        **_per_level("coverage", quotient(held, present)),
    }


def _per_level(metric: str, values: np.ndarray) -> Draws:
    return {f"{metric}:{rank}": values[:, rank] for rank in range(values.shape[1])}


def with_level_names(draws: Draws, levels: Sequence[str]) -> Draws:
    """Rename "<metric>:<rank>" to "<metric>:<level>", leaving out what no row can show."""
    named = {}
    for key, values in draws.items():
        metric, _, rank = key.partition(":")
        if not rank:
            named[metric] = values
        elif not np.isnan(values[..., 0]).all():
            named[f"{metric}:{levels[int(rank)]}"] = values
    return named


def mean_over_targets(draws: Sequence[Draws]) -> Draws:
    """Average the metrics that belong to no one level, over the targets where each is defined."""
    return {
        metric: mean_of_defined(np.stack([each[metric] for each in draws]))
        for metric in overall(draws[0])
    }


def overall(draws: Draws) -> Draws:
    return {metric: values for metric, values in draws.items() if ":" not in metric}
