"""Test predictions, and the draws of every metric, for one backbone and method."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stairwise._cohort.cohort import Dataset
from stairwise._ordinal.methods import Layout
from stairwise._ordinal.metrics.grades import Draws, grade_metrics, interval_metrics
from stairwise._ordinal.metrics.probabilities import probability_metrics
from stairwise._ordinal.metrics.resampling import Resamples
from stairwise._study.choice import Choice
from stairwise._study.predictions import Runs


@dataclass(frozen=True)
class Graded:
    """One target's labelled test rows. On the models' axis the ensemble is first, then members."""

    positions: np.ndarray  # (rows,), in the dataset
    truth: np.ndarray  # (rows,)
    probabilities: np.ndarray  # (models, rows, levels)
    given: np.ndarray  # (decoders, models, rows)
    low: np.ndarray  # as `given`
    high: np.ndarray
    resamples: Resamples
    costs: np.ndarray | None

    def draws(self) -> Iterator[Draws]:
        """For each decoder: metric -> (models, 1 + resamples)."""
        truth, k, resamples = self.truth, self.probabilities.shape[-1], self.resamples
        each = [probability_metrics(truth, p, resamples) for p in self.probabilities]
        shared = {name: np.stack([draws[name] for draws in each]) for name in each[0]}
        for given, low, high in zip(self.given, self.low, self.high, strict=True):
            yield (
                grade_metrics(truth, given, k, resamples, self.costs)
                | shared
                | interval_metrics(truth, low, high, k, resamples)
            )


class Examination:
    """The test rows of all partitions, pooled, and the one set of resamples that scores them."""

    def __init__(self, runs: Runs, dataset: Dataset) -> None:
        self.runs, self.dataset = runs, dataset
        self.partitions = [partition for partition in dataset.partitions if len(partition.test)]
        self.positions = np.concatenate([partition.test for partition in self.partitions])
        self.resamples = Resamples.draw(
            dataset.groups[self.positions], dataset.settings.resamples, dataset.settings.seed
        )

    def grade(self, choices: Sequence[Sequence[Choice]], column: int) -> Graded:
        """Apply `choices`: for each tested partition, some decoders of one backbone and method."""
        parts = [
            self._predict(of_one_run, partition.outer, column)
            for of_one_run, partition in zip(choices, self.partitions, strict=True)
        ]
        truth = self.dataset.ranks[self.positions, column]
        known = truth >= 0
        probabilities = np.concatenate([part[0] for part in parts], axis=1)[:, known]
        given, low, high = np.concatenate([part[1] for part in parts], axis=-1)[..., known]
        resamples, costs = self.resamples.of_rows(known), choices[0][0].decisions[column].costs
        return Graded(
            self.positions[known], truth[known], probabilities, given, low, high, resamples, costs
        )

    def _predict(
        self, choices: Sequence[Choice], outer: int, column: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities (models, rows, levels); given, low and high (3, decoders, models, rows)."""
        run = choices[0]
        decision, raw = run.decisions[column], self.runs[run.backbone, run.method][outer].test
        members = Layout(run.method, self.dataset.num_levels).split(raw)[column].astype(float)
        outputs, probabilities = (
            np.concatenate([values.mean(axis=0, keepdims=True), values])
            for values in (members, decision.calibrated(members))
        )
        ranks = []
        for output, p in zip(outputs, probabilities, strict=True):
            given = np.stack([decision.decide(output, p, choice.decoder) for choice in choices])
            ranks.append(np.stack([given, *decision.interval(p, given)]))
        return probabilities, np.stack(ranks, axis=2)
