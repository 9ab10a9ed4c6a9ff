"""The decoder that aims at a kappa, or at the least expected cost.

Kappa is 1 - O/E, the observed disagreement over that of chance. For a fixed ratio r, the least
O - rE is found row by row, as the least (p - r * prior) @ weights. Setting r to the O/E reached
and repeating is Dinkelbach's method. With r = 0 the rule is that of least expected cost.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from stairwise._ordinal.ops import NUMPY, Ops

MOST_STEPS = 20
Rule = TypeVar("Rule")


def least_cost(
    ops: Ops, probabilities: Any, weights: np.ndarray, offset: np.ndarray | float = 0.0
) -> Any:
    """The rank with the least (probabilities - offset) @ weights. Ties go to the lower rank."""
    shifted = weights - (offset * weights.T).sum(axis=1)
    return ops.argmin(ops.matmul(probabilities, ops.constant(shifted, probabilities)))


def fit_ratio(probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """The ratio whose decisions have the best kappa against `truth`, a distribution per row.

    One-hot rows give the observed kappa. `probabilities` itself gives the expected kappa, and
    then no other way of deciding does better.
    """
    prior, incurred = truth.mean(axis=0), truth @ weights
    by_chance, rows = prior @ weights, np.arange(len(truth))

    def attempt(ratio: float) -> tuple[float, float, float]:
        given = least_cost(NUMPY, probabilities, weights, ratio * prior)
        return ratio, incurred[rows, given].sum(), by_chance[given].sum()

    return best_attempt(attempt)


def best_attempt(attempt: Callable[[float], tuple[Rule, float, float]]) -> Rule:
    """Dinkelbach's iteration. `attempt(r)` gives a rule with its O and E; keep the least O/E."""
    ratio, tried = 0.0, set[float]()
    attempts: list[tuple[float, Rule]] = []
    while ratio not in tried and len(tried) < MOST_STEPS:
        tried.add(ratio)
        rule, observed, expected = attempt(ratio)
        # An undefined kappa counts as no better than chance.
        ratio = float(observed / expected) if expected > 0 else 1.0
        attempts.append((ratio, rule))
    return min(attempts, key=lambda made: made[0])[1]
