"""The recommendation: every backbone, method and decoder, ranked on validation rows alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stairwise._cohort.cohort import Dataset
from stairwise._cohort.splits import Partition
from stairwise._errors import StairwiseError
from stairwise._ordinal.decision import Decision
from stairwise._ordinal.decoders.registry import BUILT_IN
from stairwise._ordinal.methods import Layout, Method
from stairwise._ordinal.metrics import KAPPAS, LOWER_IS_BETTER
from stairwise._ordinal.metrics.resampling import mean_of_defined
from stairwise._ordinal.metrics.weights import cost_matrices
from stairwise._progress import Advance, ignore
from stairwise._study.predictions import Runs

# What ranks the candidates when no target's validation rows can give a kappa.
STAND_IN = "mae"


@dataclass(frozen=True)
class Choice:
    backbone: str
    method: Method
    decoder: str
    decisions: tuple[Decision, ...]
    validation: float


def recommend(runs: Runs, dataset: Dataset, outer: int) -> Choice:
    """The best candidate in one partition."""
    return rank_candidates(runs, dataset, outer)[0]


def rank_candidates(
    runs: Runs, dataset: Dataset, outer: int, advance: Advance = ignore
) -> list[Choice]:
    """Fit each run's decisions on its pooled out-of-fold rows, and sort by --metric, best first."""
    settings = dataset.settings
    partition = next(each for each in dataset.partitions if each.outer == outer)
    positions = validation_positions(partition, settings.repeats)
    ranks = dataset.ranks[positions]
    groups = np.unique(dataset.groups[positions], return_inverse=True)[1]
    # With one true level, kappa is 0 for a wrong model and undefined for a right one.
    telling = varied(ranks) if settings.metric in KAPPAS else np.ones(ranks.shape[1], dtype=bool)
    metric = settings.metric if telling.any() else STAND_IN
    sign = 1 if metric in LOWER_IS_BETTER else -1
    costs = cost_matrices(settings.costs, dataset.scales)

    ranked: list[tuple[tuple[float, int], Choice]] = []
    for (backbone, method), by_outer in runs.items():
        parts = Layout(method, dataset.num_levels).split(np.concatenate(by_outer[outer].val))
        decisions = tuple(
            Decision.fit(
                method,
                len(scale),
                parts[column],
                ranks[:, column],
                metric=metric,
                coverage=settings.coverage,
                costs=costs[name],
                groups=groups,
            )
            for column, (name, scale) in enumerate(dataset.scales.items())
        )
        for decoder in decisions[0].decoders:
            scores = np.array([decision.validation[decoder] for decision in decisions])
            value = float(mean_of_defined(scores[telling]))
            merit = value if telling.any() else float(mean_of_defined(scores))
            order = (np.inf if np.isnan(merit) else round(sign * merit, 12), _fuss(method, decoder))
            ranked.append((order, Choice(backbone, method, decoder, decisions, value)))
        advance(1)
    if not ranked:
        raise StairwiseError("No method finished training, so there is none to recommend.")
    return [choice for _, choice in sorted(ranked, key=lambda pair: pair[0])]


def validation_positions(partition: Partition, repeats: int) -> np.ndarray:
    """The rows of a run's validation outputs, once these are joined member by member."""
    return np.concatenate([fold.val for fold in partition.folds for _ in range(repeats)])


def varied(ranks: np.ndarray) -> np.ndarray:
    """Which targets have at least two levels among these (rows, targets) ranks."""
    return np.array([len(np.unique(column[column >= 0])) > 1 for column in ranks.T])


def _fuss(method: Method, decoder: str) -> int:
    """Ties go to the method's own decoder, then to the simpler one, and last to a user's."""
    if decoder == method.default_decoder:
        return -1
    return BUILT_IN.index(decoder) if decoder in BUILT_IN else len(BUILT_IN)
