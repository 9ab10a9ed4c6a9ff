"""Ranks, ranges and soft labels as a user passes them, in the form that the shared losses take."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from stairwise._errors import StairwiseError
from stairwise._ordinal.methods import arguments

Labels = Tensor | Sequence[Tensor]


def are_soft(labels: Labels, rows: torch.Size, num_levels: tuple[int, ...]) -> bool:
    """Say whether labels are floats in the shape of the level probabilities."""
    if isinstance(labels, Tensor):
        return labels.is_floating_point() and labels.shape == (*rows, sum(num_levels))
    return isinstance(labels, list | tuple) and all(
        isinstance(part, Tensor) and part.is_floating_point() for part in labels
    )


def flat_soft_labels(labels: Labels, rows: torch.Size, num_levels: tuple[int, ...]) -> Tensor:
    """Return soft labels as (rows, sum of K), from that form or from one tensor per target."""
    if not isinstance(labels, Tensor):
        shapes = [tuple(part.shape) for part in labels]
        needed = [(*rows, count) for count in num_levels]
        if shapes != needed:
            raise StairwiseError(
                f"The soft labels have the shapes {shapes}, where {needed} are needed."
            )
        labels = torch.cat(list(labels), -1)
    return labels.reshape(-1, sum(num_levels))


def flat_ranks(ranks: Labels, rows: torch.Size, targets: int, ignore_index: int) -> Tensor:
    """Return integer ranks as (rows, targets), with -1 in place of `ignore_index`."""
    if not isinstance(ranks, Tensor) or ranks.is_floating_point():
        received = ranks.dtype if isinstance(ranks, Tensor) else type(ranks).__name__
        raise StairwiseError(
            f"The ranks must be a tensor of integers from 0, or -1 if missing, not {received}. "
            "Floats are taken only as soft labels, in the shape of the level probabilities."
        )
    arguments.check_per_label("ranks", ranks.shape, rows, targets, shared=targets == 1)
    if ranks.dtype != torch.int64:
        ranks = ranks.long()
    if ignore_index != -1:
        ranks = ranks.masked_fill(ranks == ignore_index, -1)
    return ranks.reshape(-1, targets)
