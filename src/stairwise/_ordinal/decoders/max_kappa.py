"""Decoders that maximise a kappa or minimise the expected cost.

Kappa is 1 - O/E, where O is the observed disagreement and E is the disagreement by chance. For a
fixed ratio r, each row minimises O - rE separately, by the rank with the least
(p - r * prior) @ weights. Dinkelbach's method sets r to the resulting O/E and repeats. With r = 0
the rule minimises the expected cost.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from stairwise._ordinal.ops import NUMPY, Array, Ops

MAX_ITERATIONS = 20
Rule = TypeVar("Rule")


def least_cost(
    ops: Ops, probabilities: Array, weights: np.ndarray, offset: np.ndarray | float = 0.0
) -> Array:
    """Choose the rank that minimises (probabilities - offset) @ weights, the lower in a tie."""
    shifted = weights - (offset * weights.T).sum(axis=1)
    return ops.argmin(ops.matmul(probabilities, ops.constant(shifted, probabilities)))


def fit_ratio(probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """Find the ratio whose decisions maximise kappa against `truth`, a distribution per row.

    One-hot rows in `truth` give the observed kappa. Passing `probabilities` as `truth` gives the
    expected kappa, for which the result is the optimal decision rule.
    """
    prior, incurred = truth.mean(axis=0), truth @ weights
    by_chance, rows = prior @ weights, np.arange(len(truth))

    def solve(ratio: float) -> tuple[float, float, float]:
        given = least_cost(NUMPY, probabilities, weights, ratio * prior)
        return ratio, incurred[rows, given].sum(), by_chance[given].sum()

    return dinkelbach(solve)


def dinkelbach(solve: Callable[[float], tuple[Rule, float, float]]) -> Rule:
    """Run Dinkelbach's iteration, where `solve(r)` returns a rule with its O and E.

    The result is the rule with the least O/E.
    """
    ratio, tried = 0.0, set[float]()
    candidates: list[tuple[float, Rule]] = []
    while ratio not in tried and len(tried) < MAX_ITERATIONS:
        tried.add(ratio)
        rule, observed, expected = solve(ratio)
        # An undefined kappa counts as no better than chance.
        ratio = float(observed / expected) if expected > 0 else 1.0
        candidates.append((ratio, rule))
    return min(candidates, key=lambda candidate: candidate[0])[1]
