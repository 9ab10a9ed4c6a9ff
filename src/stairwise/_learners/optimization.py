"""What both training loops share: seeds, batch order, class weights, optimiser and schedule."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stairwise._options.recipe import Recipe

DIVERGED = "its loss stopped being finite. Try a lower --lr."


def derive_seed(*parts: int) -> int:
    """Derive a seed from the study's seed, fold, repeat and so on. All methods share it."""
    return int(np.random.SeedSequence((len(parts), *parts)).generate_state(1)[0])


def epoch_order(rows: np.ndarray, steps: int, batch_size: int, seed: int) -> np.ndarray:
    """Shuffled rows as (steps, batch_size).

    The last batch is filled up from the first. Every step then has one shape, as a CUDA graph
    needs, and batch normalisation never meets a lone row.
    """
    return np.resize(np.random.default_rng(seed).permutation(rows), (steps, batch_size))


def class_weights(
    ranks: np.ndarray, num_levels: Sequence[int], choice: str | None, device: torch.device
) -> list[Tensor] | None:
    """For "balanced", each target's weight per level: rows / (levels present * its rows)."""
    if choice is None:
        return None
    if ranks.ndim > 2:
        # Each reading counts, and a range counts for its lowest level.
        ranks = ranks[..., 0].swapaxes(1, 2).reshape(-1, len(num_levels))
    weights = []
    for column, count in zip(ranks.T, num_levels, strict=True):
        levels, rows = np.unique(column[column >= 0], return_counts=True)
        weight = np.ones(count, dtype=np.float32)
        weight[levels] = rows.sum() / (len(levels) * rows)
        weights.append(torch.from_numpy(weight).to(device))
    return weights


def make_optimizer(
    parameters: Iterable[Any], recipe: Recipe, device: torch.device, *, capturable: bool = False
) -> torch.optim.Optimizer:
    """A fused optimiser. A capturable one keeps its rate on the device, for a CUDA graph."""
    shared: dict[str, Any] = {
        "lr": torch.tensor(recipe.lr, device=device) if capturable else recipe.lr,
        "weight_decay": recipe.weight_decay,
        "fused": True,
    }
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(parameters, momentum=0.9, **shared)
    adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return adam(parameters, capturable=capturable, **shared)


def set_rate(optimizer: torch.optim.Optimizer, recipe: Recipe, done: float) -> None:
    """Follow the schedule, where `done` is the share of all steps taken."""
    rate = recipe.lr * ((1 + math.cos(math.pi * done)) / 2 if recipe.schedule == "cosine" else 1)
    if done < recipe.warmup:
        rate *= done / recipe.warmup
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate
