"""Confusion counts that grow batch by batch, without synchronising a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stairwise._errors import StairwiseError
from stairwise._ordinal.methods import arguments


def count_sizes(num_levels: Sequence[int]) -> list[int]:
    """Size each target's counts: a confusion matrix, and then the count of ranks off the scale."""
    return [count * count + 1 for count in num_levels]


def add_batch(counts: Tensor, num_levels: Sequence[int], predicted: Tensor, ranks: Tensor) -> None:
    """Add predicted and true ranks, (N,) or (N, targets), to the flat `counts` of all targets."""
    targets = len(num_levels)
    if predicted.is_floating_point() or ranks.is_floating_point():
        raise StairwiseError("A metric takes integer ranks. Pass head.predict(outputs) first.")
    has_axis = targets > 1 or (predicted.ndim > 1 and predicted.shape[-1] == 1)
    rows = predicted.shape[:-1] if has_axis else predicted.shape
    for name, x in {"predictions": predicted, "ranks": ranks}.items():
        arguments.check_per_label(name, x.shape, rows, targets, shared=targets == 1)
    given, truth = (x.reshape(-1, targets).long() for x in (predicted, ranks))
    for own, count, row, column in zip(
        counts.split(count_sizes(num_levels)), num_levels, truth.T, given.T, strict=True
    ):
        on_scale = (torch.minimum(row, column) >= 0) & (torch.maximum(row, column) < count)
        cells = torch.where(on_scale, row * count + column, count * count)
        own.index_add_(0, cells, (row != -1).long())


def confusion_matrices(counts: Tensor, num_levels: Sequence[int]) -> list[np.ndarray]:
    """Return each target's matrix, with a row per true rank. Refuse ranks off the scale."""
    matrices = []
    for own, count in zip(counts.cpu().split(count_sizes(num_levels)), num_levels, strict=True):
        if off_scale := int(own[-1]):
            raise StairwiseError(
                f"{off_scale} of the ranks or predictions were not from 0 to {count - 1}. "
                "If your labels count from 1, subtract 1."
            )
        matrices.append(own[:-1].reshape(count, count).numpy())
    return matrices


def mean_over_targets(scores: Sequence[float]) -> float:
    """Average the scores that are defined. The result is NaN if none is."""
    defined = [score for score in scores if not math.isnan(score)]
    return sum(defined) / len(defined) if defined else math.nan
