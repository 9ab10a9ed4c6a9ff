"""`assess`: every metric of a grader on a cohort, with its bootstrap draws."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stairwise._cohort.cohort import Cohort
from stairwise._evaluation.predictions import ModelPredictions, Predictions
from stairwise._ordinal.metrics.grades import (
    MEAN,
    Draws,
    grade_metrics,
    interval_metrics,
    mean_over_targets,
    with_level_names,
)
from stairwise._ordinal.metrics.probabilities import probability_metrics
from stairwise._ordinal.metrics.resampling import Resamples, mean_of_defined, percentile_interval
from stairwise._ordinal.metrics.weights import confusion

SCORE_COLUMNS = ["scope", "target", "metric", "value", "sd", "low", "high"]


@dataclass(frozen=True)
class Assessment:
    """One grader's results.

    Attributes:
        draws: By target, and under `MEAN` for their average: each metric on the sample and on
            each resample, shaped (models, 1 + resamples). The draws are large, so keep few.
        confusions: By target, the ensemble's counts of true (row) and given rank.
    """

    draws: dict[str, Draws]
    confusions: dict[str, np.ndarray]

    def scores(self) -> pd.DataFrame:
        """Tabulate each metric with its 95% interval, for the ensemble and for single members."""
        lines = [
            (scope, target, *figures)
            for target, draws in self.draws.items()
            for scope, values, sd in _scopes(np.stack(list(draws.values()), axis=1))
            for figures in zip(draws, values[:, 0], sd, *percentile_interval(values), strict=True)
        ]
        return pd.DataFrame(sorted(lines, key=lambda line: line[0]), columns=SCORE_COLUMNS)

    def confusion_table(self) -> pd.DataFrame:
        lines = [
            (target, truth, predicted, count)
            for target, counts in self.confusions.items()
            for (truth, predicted), count in np.ndenumerate(counts)
        ]
        return pd.DataFrame(lines, columns=["target", "truth", "predicted", "count"])


def assess(
    predictions: Mapping[str, Predictions], cohort: Cohort, resamples: Resamples
) -> Iterator[Assessment]:
    """Score each target's predictions of the cohort's cases, and yield a result per decoder.

    A case counts for a target if it has both a label and a grade. Graders that are assessed with
    the same `resamples` can be compared by subtracting their draws.
    """
    by_target = [
        _assess_target(predictions[target], truth, len(cohort.scales[target]), resamples)
        for target, truth in cohort.labels.items()
    ]
    for results in zip(*by_target, strict=True):
        draws, confusions = {}, {}
        for (target, scale), (own, counts) in zip(cohort.scales.items(), results, strict=True):
            draws[target], confusions[target] = with_level_names(own, scale.levels), counts
        draws[MEAN] = mean_over_targets(list(draws.values()))
        yield Assessment(draws, confusions)


def _assess_target(
    predictions: Predictions, truth: np.ndarray, num_levels: int, resamples: Resamples
) -> Iterator[tuple[Draws, np.ndarray]]:
    """Yield each decoder's draws and confusion matrix."""
    known = (truth >= 0) & (predictions.ranks[0, 0] >= 0)
    predictions, truth, resamples = (
        predictions.select(known),
        truth[known],
        resamples.of_rows(known),
    )
    model = predictions if isinstance(predictions, ModelPredictions) else None
    if model:
        each = [probability_metrics(truth, p, resamples) for p in model.probabilities]
        of_probabilities = {name: np.stack([draws[name] for draws in each]) for name in each[0]}
    for decoder, ranks in enumerate(predictions.ranks):
        draws = grade_metrics(truth, ranks, num_levels, resamples, model.costs if model else None)
        if model:
            low, high = model.low[decoder], model.high[decoder]
            draws |= of_probabilities | interval_metrics(truth, low, high, num_levels, resamples)
        yield draws, confusion(truth, ranks[0], num_levels)


def _scopes(draws: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """From draws (models, metrics, 1 + resamples), yield each scope's name, draws and SD."""
    ensemble, members = draws[0], draws[1:]
    yield "ensemble", ensemble, np.full(len(ensemble), np.nan)
    if len(members):
        mean = mean_of_defined(members)
        squares = np.nansum((members[..., 0] - mean[:, 0]) ** 2, axis=0)
        freedom = (~np.isnan(members[..., 0])).sum(axis=0) - 1
        yield "single", mean, np.sqrt(squares / np.where(freedom > 0, freedom, np.nan))
