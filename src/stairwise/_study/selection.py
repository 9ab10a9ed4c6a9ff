"""Rank every backbone, method and decoder on validation cases. Test cases are never seen here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stairwise._cohort.splits import Partition
from stairwise._ordinal.decision import Decision
from stairwise._ordinal.decoders.registry import BUILT_IN
from stairwise._ordinal.methods import Layout, Method
from stairwise._ordinal.metrics import KAPPAS, LOWER_IS_BETTER
from stairwise._ordinal.metrics.resampling import mean_of_defined
from stairwise._ordinal.metrics.weights import cost_matrices
from stairwise._progress import Advance, ignore
from stairwise._study.data import StudyData
from stairwise._study.outputs import Runs

# This ranks the candidates if kappa is undefined on the validation cases of every target.
FALLBACK_METRIC = "mae"


class Combination(NamedTuple):
    """The names that identify a row of the results."""

    backbone: str
    method: str
    decoder: str


KEY = list(Combination._fields)
SELECTED = Combination("(selected)", "(selected)", "(selected)")
"""Under --test all, the row that scores the whole procedure of choosing and training."""


@dataclass(frozen=True)
class Candidate:
    """A combination with each target's fitted decision, and its validation score."""

    backbone: str
    method: Method
    decoder: str
    decisions: dict[str, Decision]
    validation: float

    @property
    def combination(self) -> Combination:
        return Combination(self.backbone, self.method.spec, self.decoder)


def rank_candidates(
    runs: Runs, data: StudyData, partition: Partition, advance: Advance = ignore
) -> list[Candidate]:
    """Fit each run's decisions on its pooled out-of-fold outputs, and sort by --metric."""
    cohort, options = data.cohort, data.options.selection
    folds = partition.member_folds(data.options.training.repeats)
    positions = np.concatenate([fold.val for fold in folds])
    ranks = cohort.ranks[positions]
    groups = np.unique(cohort.groups[positions], return_inverse=True)[1]
    informative = _informative_targets(ranks, options.metric)
    metric = options.metric if informative.any() else FALLBACK_METRIC
    sign = 1 if metric in LOWER_IS_BETTER else -1
    costs = cost_matrices(options.costs, cohort.scales)

    ranked: list[tuple[tuple[float, int], Candidate]] = []
    for (backbone, method), by_outer in runs.items():
        outputs = np.concatenate(by_outer[partition.outer].val)
        by_target = Layout(method, cohort.num_levels).split(outputs)
        decisions = {
            target: Decision.fit(
                method,
                len(scale),
                by_target[column],
                ranks[:, column],
                metric=metric,
                coverage=options.coverage,
                costs=costs[target],
                groups=groups,
            )
            for column, (target, scale) in enumerate(cohort.scales.items())
        }
        for decoder in next(iter(decisions.values())).decoders:
            scores = np.array([decision.validation[decoder] for decision in decisions.values()])
            value = float(mean_of_defined(scores[informative]))
            merit = value if informative.any() else float(mean_of_defined(scores))
            loss = np.inf if np.isnan(merit) else round(sign * merit, 12)
            candidate = Candidate(backbone, method, decoder, decisions, value)
            ranked.append(((loss, _tie_break_order(method, decoder)), candidate))
        advance(1)
    return [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0])]


def selection_warnings(data: StudyData) -> Iterator[str]:
    """Say which targets could take no part in the recommendation."""
    positions = np.concatenate([fold.val for fold in data.partitions[-1].folds])
    informative = _informative_targets(data.cohort.ranks[positions], data.options.selection.metric)
    if not informative.any():
        yield (
            "Kappa is undefined on validation rows that have only one level, "
            f"so the recommendation was made by {FALLBACK_METRIC.upper()}."
        )
        return
    for target, is_informative in zip(data.cohort.scales, informative, strict=True):
        if not is_informative:
            yield (
                f"The validation rows of {target!r} have fewer than two levels, "
                "so its kappa had no part in the recommendation."
            )


def _informative_targets(ranks: np.ndarray, metric: str) -> np.ndarray:
    """With one true level, kappa is 0 for a wrong model and undefined for a right one."""
    if metric not in KAPPAS:
        return np.ones(ranks.shape[1], dtype=bool)
    return np.array([len(np.unique(column[column >= 0])) > 1 for column in ranks.T])


def _tie_break_order(method: Method, decoder: str) -> int:
    """Prefer the method's own decoder, then the simpler one, and last a user's."""
    if decoder == method.default_decoder:
        return -1
    return BUILT_IN.index(decoder) if decoder in BUILT_IN else len(BUILT_IN)
