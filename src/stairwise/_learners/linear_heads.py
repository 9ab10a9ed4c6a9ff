"""Fit linear heads along a path of L2 penalties, and keep those that validate best.

With a squared loss this is ridge regression. On a few hundred cases it often beats a hidden layer.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stairwise._cohort.splits import Fold
from stairwise._learners.head_loop import padded_rows
from stairwise._networks.heads import StackedHeads
from stairwise._options.recipe import NeckShape
from stairwise._ordinal.methods import Layout
from stairwise.torch._ops import TORCH

# Strongest first. The range is wide, because the methods' losses differ in scale.
PENALTIES = tuple(np.logspace(1.5, -3, 10).tolist())
# The path ends after this many penalties in a row without a lower validation loss.
PATIENCE = 2
ITERATIONS = 25


class FoldLoss:
    """The loss of stacked heads, each on its own set of rows."""

    def __init__(
        self,
        features: Tensor,
        ranks: np.ndarray,
        row_sets: Sequence[np.ndarray],
        class_weights: list[Tensor] | None,
    ) -> None:
        rows, self.labels = padded_rows(row_sets, torch.from_numpy(ranks).to(features.device))
        self.features, self.class_weights = features[rows], class_weights

    def of_outputs(self, layout: Layout, outputs: Tensor) -> Tensor:
        return layout.loss(TORCH, outputs, self.labels, class_weights=self.class_weights)

    def mean(self, heads: StackedHeads) -> float:
        return self.of_outputs(heads.layout, heads(self.features)).mean().item()


def fit_linear_heads(
    features: Tensor,
    ranks: np.ndarray,
    folds: Sequence[Fold],
    layout: Layout,
    class_weights: list[Tensor] | None = None,
    penalties: Sequence[float] = PENALTIES,
) -> tuple[StackedHeads, float]:
    """Return a head per fold, and their mean validation loss, which is infinite if they diverged.

    Each head minimises its mean training loss plus penalty / 2 times the sum of its squared
    weights. Biases and thresholds are free. All folds share the penalty.
    """
    training = FoldLoss(features, ranks, [fold.train for fold in folds], class_weights)
    validation = FoldLoss(features, ranks, [fold.val for fold in folds], class_weights)
    heads = StackedHeads(len(folds), features.shape[1], NeckShape(), layout).to(features.device)
    best, least_loss, stale = heads, math.inf, 0
    for penalty in penalties:
        heads = _minimise(heads, training, penalty)
        stale += 1
        if (loss := validation.mean(heads)) < least_loss:
            best, least_loss, stale = heads, loss, 0
        if stale == PATIENCE:
            break
    return best, least_loss


def _minimise(start: StackedHeads, training: FoldLoss, penalty: float) -> StackedHeads:
    # Principal components are uncorrelated, so in these units the loss curves about equally in all
    # directions, and L-BFGS needs few steps.
    units = (training.features.square().mean(dim=1, keepdim=True) + penalty).rsqrt()
    scaled_features = training.features * units
    heads = copy.deepcopy(start).requires_grad_(True)
    (weights,) = heads.weights
    weights.data /= units.mT
    optimizer = torch.optim.LBFGS(
        heads.parameters(),
        max_iter=ITERATIONS,
        history_size=10,
        tolerance_change=1e-6,
        line_search_fn="strong_wolfe",
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = training.of_outputs(heads.layout, heads(scaled_features)).sum()
        total = loss + penalty / 2 * (weights * units.mT).square().sum()
        total.backward()
        return total.detach()

    optimizer.step(objective)
    weights.data *= units.mT
    return heads.requires_grad_(False)
