"""Held-out probabilities for cases that the study only trained on, from linear heads."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from stairwise._cohort.splits import Fold, make_folds
from stairwise._learners.base import Predictor
from stairwise._learners.embeddings import SHARD_ROWS
from stairwise._learners.linear_heads import fit_linear_heads
from stairwise._networks.reducer import Reducer
from stairwise._ordinal.methods import Layout, get_method
from stairwise._ordinal.ops import NUMPY
from stairwise._study.features import Embedder
from stairwise._study.plan import Plan

FOLDS = 5
FEWEST_GROUPS = 2 * FOLDS
# These bound the time: the cases that a head learns from, and those that give the components.
HEAD_CASES, REDUCER_CASES = 5000, 1000
COMPONENTS = 256
PENALTIES = (1.0, 0.1, 0.01)


def probe_probabilities(
    plan: Plan, predictor: Predictor, positions: np.ndarray
) -> dict[str, np.ndarray]:
    """Give each target's probabilities, from linear heads that are cross-validated by group.

    The result is empty for too few groups, and for a fine-tuned encoder, whose features have
    already learned these labels.
    """
    cohort = plan.data.cohort
    ranks, groups = cohort.ranks[positions], cohort.groups[positions]
    labelled_groups = np.unique(groups[(ranks >= 0).any(axis=1)])
    if plan.options.mode != "frozen" or len(labelled_groups) < FEWEST_GROUPS:
        return {}
    seed, layout = plan.options.training.seed, Layout(get_method("condor"), cohort.num_levels)
    generator, folds = np.random.default_rng(seed), make_folds(ranks, groups, FOLDS, seed)
    features = _features(plan, predictor, positions, generator)
    samples = [
        Fold(*(generator.permutation(side)[:HEAD_CASES] for side in (fold.train, fold.val)))
        for fold in folds
    ]
    heads, loss = fit_linear_heads(features, ranks, samples, layout, penalties=PENALTIES)
    if not math.isfinite(loss):
        return {}
    outputs = np.empty((len(positions), layout.width))
    for index, fold in enumerate(folds):
        outputs[fold.val] = heads(features[fold.val])[index].numpy()
    targets = zip(cohort.scales, layout.split(outputs), layout.num_levels, strict=True)
    return {
        target: np.exp(layout.method.log_probabilities(NUMPY, own, count))
        for target, own, count in targets
    }


def _features(
    plan: Plan, predictor: Predictor, positions: np.ndarray, generator: np.random.Generator
) -> Tensor:
    """Reduce the embeddings to principal components, which were fitted without labels."""
    embed, network = Embedder(plan, predictor.encoder), predictor.network()
    reducer = network.reducer if network else None
    if reducer is None:
        reducer = Reducer.fit(embed(generator.permutation(positions)[:REDUCER_CASES]), COMPONENTS)
    parts = np.split(positions, range(SHARD_ROWS, len(positions), SHARD_ROWS))
    return torch.cat([reducer(embed(part))[:, :COMPONENTS] for part in parts])
