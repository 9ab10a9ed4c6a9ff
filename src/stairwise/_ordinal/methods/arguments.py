"""Validation of the arguments of heads and losses, shared by PyTorch and Keras."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from stairwise._errors import StairwiseError
from stairwise._ordinal.methods.base import BatchMethod, ThresholdMethod
from stairwise._ordinal.methods.layout import Layout

Shape = Sequence[int | None]

# How far from one the sum of a distribution may be, as after rounding or in half precision.
SUM_TOLERANCE = 0.02


def level_counts(num_levels: Any) -> tuple[int, ...]:
    """Convert one number or a list to the number of levels of each target."""
    given = num_levels.tolist() if hasattr(num_levels, "tolist") else num_levels
    counts = tuple(given) if isinstance(given, Sequence) else (given,)
    if not counts or not all(isinstance(count, Integral) and int(count) >= 2 for count in counts):
        raise StairwiseError(
            f"num_levels is {num_levels!r}. Give the number of levels, which is 2 or more, "
            "or a list with one such number for each target."
        )
    return tuple(int(count) for count in counts)


def is_single(num_levels: Any) -> bool:
    """Say whether one number was given, in which case results have no axis of targets."""
    return np.ndim(num_levels) == 0


def class_weight_lists(layout: Layout, given: Any) -> list[list[float]] | None:
    """Validate class weights, and return one weight per level for each target."""
    return _weight_lists("class_weights", given, layout.num_levels, "level")


def threshold_weight_lists(layout: Layout, given: Any) -> list[list[float]] | None:
    """Validate threshold weights, and return one weight per threshold for each target."""
    if given is not None and not isinstance(layout.method, ThresholdMethod):
        raise StairwiseError(
            f"threshold_weights: the loss of {layout.method.name!r} has no term for each "
            "threshold. Use class_weights, or a method such as 'condor' or 'coral'."
        )
    lengths = [count - 1 for count in layout.num_levels]
    return _weight_lists("threshold_weights", given, lengths, "threshold between two levels")


def _weight_lists(
    option: str, given: Any, lengths: Sequence[int], unit: str
) -> list[list[float]] | None:
    if given is None:
        return None
    try:
        if isinstance(given, str | dict):
            raise TypeError
        items = [np.array(x.tolist() if hasattr(x, "tolist") else x, dtype=float) for x in given]
        per_target = items if items and items[0].ndim else [np.array(items) for _ in lengths]
    except (TypeError, ValueError):
        raise StairwiseError(
            f"{option} is {given!r}. Give a list of numbers, or one such list for each target."
        ) from None
    if len(per_target) != len(lengths):
        raise StairwiseError(f"{option} has {len(per_target)} lists for {len(lengths)} targets.")
    for weights, length in zip(per_target, lengths, strict=True):
        if weights.shape != (length,):
            raise StairwiseError(
                f"{option} has {weights.size} values where {length} are needed: one per {unit}."
            )
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise StairwiseError(f"{option} must be finite and not negative: {weights.tolist()}.")
    return [weights.tolist() for weights in per_target]


def check_reduction(layout: Layout, reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise StairwiseError(f"reduction is {reduction!r}. Choose 'mean', 'sum' or 'none'.")
    if reduction != "mean" and isinstance(layout.method, BatchMethod):
        raise layout.method.no_row_losses()


def check_tolerance(tolerance: int) -> None:
    if not isinstance(tolerance, int | np.integer) or tolerance < 0:
        raise StairwiseError(f"tolerance is {tolerance!r}. Give a number of levels, 0 or more.")


def check_outputs(layout: Layout, shape: Shape) -> None:
    if not len(shape) or shape[-1] != layout.width:
        levels = list(layout.num_levels) if len(layout.num_levels) > 1 else layout.num_levels[0]
        raise StairwiseError(
            f"The outputs have the shape {tuple(shape)}, but {layout.method.name!r} with "
            f"{levels} levels needs a last axis of {layout.width}."
        )


def check_per_label(name: str, shape: Shape, rows: Shape, targets: int, *, shared: bool) -> None:
    """Refuse a shape other than (rows..., targets), so that nothing is broadcast by accident.

    If `shared`, one value may stand for all the targets of a row. A size of None is not known yet.
    """
    allowed = [(*rows, targets)]
    if shared:
        allowed = [tuple(rows), *allowed, (*rows, 1)]
    for sizes in allowed:
        if len(sizes) == len(shape) and all(
            a is None or b is None or a == b for a, b in zip(sizes, shape, strict=True)
        ):
            return
    expected = " or ".join(map(str, allowed[:2]))
    raise StairwiseError(f"The {name} have the shape {tuple(shape)}, where {expected} is needed.")


def check_rank_values(num_levels: Sequence[int], ranks: np.ndarray) -> None:
    """Refuse any of `ranks` (..., T) that is neither on its target's scale nor -1."""
    for target, count in enumerate(num_levels):
        column = ranks[..., target]
        invalid = column[~np.isin(column, np.arange(-1, count))]
        if invalid.size:
            where = f" of target {target}" if len(num_levels) > 1 else ""
            hint = " If your labels count from 1, subtract 1." if invalid[0] == count else ""
            raise StairwiseError(
                f"The ranks{where} hold {invalid[0]}, but with {count} levels a rank is a whole "
                f"number from 0 to {count - 1}, or -1 for a missing label.{hint}"
            )


def check_range_values(num_levels: Sequence[int], low: np.ndarray, high: np.ndarray) -> None:
    """Refuse a range (..., T) that is off its scale, reversed, or missing at one end only."""
    check_rank_values(num_levels, np.stack([low, high]))
    invalid = (low > high) | ((low < 0) != (high < 0))
    if invalid.any():
        raise StairwiseError(
            f"A range runs from {low[invalid][0]:g} to {high[invalid][0]:g}. Give its lowest rank "
            "and then its highest, or -1 for both if the label is missing."
        )


def check_soft_values(num_levels: Sequence[int], labels: np.ndarray) -> None:
    """Refuse soft labels (rows, sum of K) unless each is a distribution or all zeros."""
    for part in np.split(labels, np.cumsum(num_levels)[:-1], axis=1):
        sums = part.sum(axis=1)
        valid = (part >= 0).all(axis=1) & ((np.abs(sums - 1) <= SUM_TOLERANCE) | (sums == 0))
        if not valid.all():
            raise StairwiseError(
                f"A soft label is {part[valid.argmin()].astype(float).round(3).tolist()}. Give "
                "probabilities that add up to 1, or all zeros if the label is missing."
            )
