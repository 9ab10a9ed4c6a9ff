"""Cohen's kappa of two raters' labels."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from stairwise._errors import StairwiseError
from stairwise._ordinal.metrics.weights import confusion, disagreement, kappa_of_counts
from stairwise._ordinal.scale import Scale, whole_number
from stairwise._spelling import spell


def kappa(truth: Any, predicted: Any, *, levels: Any = None, weights: Any = None) -> float:
    """Cohen's kappa: 1 - observed disagreement / disagreement by chance.

    `truth` and `predicted` hold labels, shaped (N,) or (N, 1), and are matched by position. A pair
    with a missing label is skipped. `levels` is the scale, lowest first. Without it, the labels
    must be an ordered Categorical or whole numbers, whose gaps are kept.

    `weights` is None, "linear", "quadratic" or a matrix with a row per true level and a column
    per predicted one: of disagreement (zeros on the diagonal) or of agreement (ones there).

    Where both raters give one and the same level, kappa is undefined: NaN, with a warning.

    >>> round(kappa([0, 1, 4, 4], [0, 4, 4, 1], weights="quadratic"), 2)
    0.29
    >>> kappa(["mild", "none"], ["Mild", "none"], levels=["none", "mild", "severe"])
    1.0
    """
    scale = _scale(truth, predicted, levels)
    first, second = scale.ranks(truth), scale.ranks(predicted)
    if len(first) != len(second):
        raise StairwiseError(
            f"There are {len(first):,} true labels and {len(second):,} predicted ones. "
            "Give one of each per row."
        )
    both = (first >= 0) & (second >= 0)
    if not both.any():
        raise StairwiseError("No row has both a true and a predicted label.")
    counts = confusion(first[both], second[both], len(scale))
    value = kappa_of_counts(counts, disagreement(len(scale), weights))
    if math.isnan(value):
        warnings.warn(
            "Kappa is undefined: the raters could not disagree by chance, "
            "as when both give one level only.",
            RuntimeWarning,
            stacklevel=2,
        )
    return value


def _scale(truth: Any, predicted: Any, levels: Any) -> Scale:
    if levels is not None:
        return Scale.of(levels)
    for labels in (truth, predicted):
        if getattr(getattr(labels, "dtype", None), "ordered", False):
            return Scale.infer(labels)
    columns = (np.asarray(labels, dtype=object).ravel().tolist() for labels in (truth, predicted))
    return shared_scale([spell(label) for column in columns for label in dict.fromkeys(column)])


def shared_scale(labels: list[str]) -> Scale:
    """The scale that the raters' labels imply. One number is enough, though kappa is then NaN."""
    numbers = {number for number in map(whole_number, labels) if number is not None}
    return Scale.infer([*labels, numbers.pop() + 1] if len(numbers) == 1 else labels)
