"""Scorers for scikit-learn's model selection."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sklearn.metrics import make_scorer

from stairwise._ordinal.metrics.agreement import kappa
from stairwise._ordinal.metrics.weights import disagreement
from stairwise._ordinal.scale import Scale


def kappa_scorer(levels: Any, *, weights: Any = None) -> Callable[..., float]:
    """Cohen's kappa on a fixed scale, to pass as `scoring`. It suits any classifier.

    `levels` is the scale, lowest first, and `weights` is as in `stairwise.kappa`. Distances
    between levels stay the same in a fold that lacks one, and words are never sorted.

    >>> from sklearn.dummy import DummyClassifier
    >>> rows, grades = [[0], [1], [2]], ["none", "mild", "severe"]
    >>> scorer = kappa_scorer(grades, weights="quadratic")
    >>> scorer(DummyClassifier().fit(rows, grades), rows, grades)
    0.0
    """
    scale = Scale.of(levels)
    # A search turns an error in a scorer into NaN scores, so mistakes must surface here.
    disagreement(len(scale), weights)
    return make_scorer(kappa, levels=scale.levels, weights=weights)
