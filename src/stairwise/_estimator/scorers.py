"""Scorers for scikit-learn's model selection."""

from __future__ import annotations

from collections.abc import Callable

from sklearn.metrics import make_scorer

from stairwise._ordinal.metrics.agreement import kappa
from stairwise._ordinal.metrics.weights import KappaWeights, disagreement
from stairwise._ordinal.scale import Levels, Scale


def kappa_scorer(levels: Levels, *, weights: KappaWeights = None) -> Callable[..., float]:
    """Make a scikit-learn scorer of Cohen's kappa on a fixed scale, for any classifier.

    Because the scale is fixed, the distances between levels stay the same in a fold that lacks a
    level, and level names are never sorted alphabetically.

    Args:
        levels: The scale, lowest level first, as a list or a string with commas.
        weights: None, `"linear"`, `"quadratic"` or a matrix, as in `stairwise.kappa`.

    Returns:
        A function of `(estimator, X, y)`, to pass as `scoring`.

    Example:
        >>> from sklearn.dummy import DummyClassifier
        >>> rows, grades = [[0], [1], [2]], ["none", "mild", "severe"]
        >>> scorer = kappa_scorer(grades, weights="quadratic")
        >>> scorer(DummyClassifier().fit(rows, grades), rows, grades)
        0.0
    """
    scale = Scale.of(levels)
    # Validate the weights now: a grid search turns an error inside a scorer into NaN scores.
    disagreement(len(scale), weights)
    return make_scorer(kappa, levels=scale.levels, weights=weights)
