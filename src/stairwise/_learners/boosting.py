"""The learner of gradient-boosted trees.

It boosts one score for the rank, which all thresholds share, and one for each threshold alone.
The first is steadier, and the second can find what marks a single level. Validation mixes them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stairwise._inputs.encoder import Covariate
from stairwise._learners.classical import Arrays, ClassicalLearner, Sample
from stairwise._learners.cumulative_logit import fit_cumulative_logit, threshold_loss
from stairwise._learners.trees import LEARNING_RATE, Boosted, Forest, boost, forest_arrays

# From small to large. The search stops when the validation loss rises.
LEAVES = (3, 8, 24)
# The candidate weights of the thresholds' own scores.
OWN_SHARES = (0.0, 0.5, 1.0)
# A longer scale has too many thresholds to boost each one.
MOST_LEVELS = 12
LINK_PENALTY = 0.1


class BoostingLearner(ClassicalLearner):
    name = "boosting"
    model_class = Forest
    seconds_per_cell = 1e-5

    def describe(self) -> str:
        return (
            "The boosting method used scikit-learn's histogram gradient boosting at a rate of "
            f"{LEARNING_RATE:g}, for the rank and for each threshold. The trees' size "
            f"({LEAVES[0]} to {LEAVES[-1]} leaves), their number and the mix of the two kinds "
            "were chosen by validation loss."
        )

    def fit_target(
        self, samples: Sequence[Sample], num_levels: int, names: Sequence[Covariate]
    ) -> list[Arrays]:
        leaves, shared = _boost_ranks(samples)
        ranks = np.concatenate([sample.val_ranks for sample in samples])
        score = _out_of_fold(shared, samples)[:, None]
        centre = np.concatenate([sample.train_ranks for sample in samples]).mean()
        link = fit_cumulative_logit(score - centre, ranks, num_levels, LINK_PENALTY)

        count, share = num_levels - 1, 0.0
        by_score = [shared]
        if num_levels <= MOST_LEVELS:
            own = [_boost_folds(samples, leaves, threshold)[1] for threshold in range(count)]
            own_logits = np.stack([_out_of_fold(each, samples) for each in own], axis=1)
            shared_logits = link.logits(score - centre)
            losses = [
                threshold_loss(each * own_logits + (1 - each) * shared_logits, ranks)
                for each in OWN_SHARES
            ]
            share, by_score = OWN_SHARES[np.argmin(losses)], [shared, *own]

        slope = (1 - share) * link.slopes[0]
        loadings = np.vstack([np.full(count, slope), share * np.eye(count)])[: len(by_score)]
        offsets = -slope * centre - (1 - share) * link.thresholds
        return [forest_arrays(each, loadings, offsets) for each in zip(*by_score, strict=True)]


def _boost_ranks(samples: Sequence[Sample]) -> tuple[int, list[Boosted]]:
    """Return the best size of tree, and each member's score for the rank."""
    chosen = LEAVES[0]
    lowest, best = _boost_folds(samples, chosen)
    for leaves in LEAVES[1:]:
        loss, scores = _boost_folds(samples, leaves)
        if loss >= lowest:
            break
        chosen, lowest, best = leaves, loss, scores
    return chosen, best


def _boost_folds(
    samples: Sequence[Sample], leaves: int, threshold: int | None = None
) -> tuple[float, list[Boosted]]:
    """Boost the rank, or whether it exceeds `threshold`. Return the validation loss too."""

    def labels(ranks: np.ndarray) -> np.ndarray:
        return ranks.astype(float) if threshold is None else ranks > threshold

    scores = [
        boost(
            (each.train, labels(each.train_ranks)),
            (each.val, labels(each.val_ranks)),
            leaves,
            each.seed,
            each.weights,
        )
        for each in samples
    ]
    # All folds share one number of trees, since each fold's own best would flatter its validation.
    length = 1 + max(len(score.trees) for score in scores)
    curves = [np.pad(score.losses, (0, length - len(score.losses)), "edge") for score in scores]
    pooled = np.sum(curves, axis=0)
    return float(pooled.min()), [score.first(int(pooled.argmin())) for score in scores]


def _out_of_fold(scores: Sequence[Boosted], samples: Sequence[Sample]) -> np.ndarray:
    pairs = zip(scores, samples, strict=True)
    return np.concatenate([score.predict(sample.val) for score, sample in pairs])
