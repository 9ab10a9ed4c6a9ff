"""Cohen's kappa of two raters' labels."""

from __future__ import annotations

import math
import warnings

import numpy as np

from stairwise._errors import StairwiseError
from stairwise._ordinal.metrics.weights import (
    KappaWeights,
    confusion,
    disagreement,
    kappa_of_counts,
)
from stairwise._ordinal.scale import Labels, Levels, Scale, whole_number
from stairwise._spelling import spell


def kappa(
    truth: Labels,
    predicted: Labels,
    *,
    levels: Levels | None = None,
    weights: KappaWeights = None,
) -> float:
    """Compute Cohen's kappa: 1 - observed disagreement / disagreement expected by chance.

    Args:
        truth: The true labels, shaped (N,) or (N, 1).
        predicted: The predicted labels, matched to `truth` by position. A pair with a missing
            label is skipped.
        levels: The scale, lowest level first. Without it, the labels must be an ordered
            Categorical, or whole numbers. Numbers that no label has still count as levels.
        weights: None, `"linear"`, `"quadratic"`, or a matrix with a row per true level and a
            column per predicted level. The matrix holds disagreement weights (zeros on the
            diagonal) or agreement weights (ones on the diagonal).

    Returns:
        Kappa. If both raters give one and the same level throughout, it is undefined: the result
        is NaN, with a `RuntimeWarning`.

    Raises:
        StairwiseError: If a label is not on the scale, or the lengths differ.

    Example:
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


def _scale(truth: Labels, predicted: Labels, levels: Levels | None) -> Scale:
    if levels is not None:
        return Scale.of(levels)
    for labels in (truth, predicted):
        if getattr(getattr(labels, "dtype", None), "ordered", False):
            return Scale.infer(labels)
    columns = (np.asarray(labels, dtype=object).ravel().tolist() for labels in (truth, predicted))
    return shared_scale([spell(label) for column in columns for label in dict.fromkeys(column)])


def shared_scale(labels: list[str]) -> Scale:
    """Infer one scale from all raters' labels. A single number gets a second level above it."""
    numbers = {number for number in map(whole_number, labels) if number is not None}
    return Scale.infer([*labels, numbers.pop() + 1] if len(numbers) == 1 else labels)
