"""From the raw outputs of all trainings to the recommendation and the result tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from stairwise._cohort.cohort import Dataset
from stairwise._ordinal.metrics.grades import MEAN, Draws, mean_over_targets, overall
from stairwise._progress import task
from stairwise._study import tables
from stairwise._study.cautions import cautions
from stairwise._study.choice import Choice, rank_candidates
from stairwise._study.predictions import Runs
from stairwise._study.scoring import Examination
from stairwise._study.tables import SELECTED, Row


@dataclass(frozen=True)
class Evaluation:
    choice: Choice
    warnings: list[str]
    tables: dict[str, pd.DataFrame]


def evaluate(runs: Runs, dataset: Dataset) -> Evaluation:
    """Choose on the validation rows, then score every candidate on the test rows."""
    outers = [partition.outer for partition in dataset.partitions]
    with task("Fitting decoders", len(runs) * len(outers)) as advance:
        ranked = {outer: rank_candidates(runs, dataset, outer, advance) for outer in outers}
    # The last partition is the only one, or the refit that follows an outer cross-validation.
    final = ranked[outers[-1]]
    validation = {_row(choice): choice.validation for choice in final}

    examination = Examination(runs, dataset)
    tested = [ranked[partition.outer] for partition in examination.partitions]
    winners = [candidates[:1] for candidates in tested]
    book = _Book(examination)
    with task("Scoring", len(runs)) as advance:
        for run in runs:
            choices = [_of_run(candidates, run) for candidates in tested]
            book.add([_row(choice) for choice in choices[0]], choices)
            advance(1)
    if len(outers) > 1:
        book.add([SELECTED], winners)
        score = float(np.mean([candidates[0].validation for candidates in tested]))
        validation = {SELECTED: score} | validation

    order, targets = list(validation), list(dataset.scales)
    best = {target: examination.grade(winners, column) for column, target in enumerate(targets)}
    made = {
        "results": tables.results_table(book.lines, order),
        "validation": pd.DataFrame(order, columns=tables.KEY).assign(value=[*validation.values()]),
        "differences": tables.differences_table(book.compared, order),
        "confusions": tables.confusions_table(book.confusions, order, targets),
        "reliability": tables.reliability_table(best, dataset),
        "disagreements": tables.disagreements_table(best, dataset),
    }
    return Evaluation(final[0], cautions(dataset, best), made)


@dataclass
class _Book:
    """What is kept of each row once its draws, which are large, have been summarised."""

    examination: Examination
    lines: list[tuple] = field(default_factory=list)
    compared: dict[Row, np.ndarray] = field(default_factory=dict)
    confusions: dict[tuple[Row, str], np.ndarray] = field(default_factory=dict)

    def add(self, rows: Sequence[Row], choices: Sequence[Sequence[Choice]]) -> None:
        dataset = self.examination.dataset
        of_targets: dict[Row, list[Draws]] = {row: [] for row in rows}
        for column, (target, scale) in enumerate(dataset.scales.items()):
            graded = self.examination.grade(choices, column)
            for decoder, (row, draws) in enumerate(zip(rows, graded.draws(), strict=True)):
                self.lines += tables.result_lines(row, target, draws, scale.levels)
                self.confusions[row, target] = tables.ensemble_confusion(graded, decoder)
                of_targets[row].append(overall(draws))
        for row, each in of_targets.items():
            mean = mean_over_targets(each)
            self.lines += tables.result_lines(row, MEAN, mean)
            self.compared[row] = mean[dataset.settings.metric][0].copy()


def _row(choice: Choice) -> Row:
    return Row(choice.backbone, choice.method.spec, choice.decoder)


def _of_run(candidates: Sequence[Choice], run: tuple) -> list[Choice]:
    """One backbone and method's candidates, in an order that all partitions share."""
    own = [choice for choice in candidates if (choice.backbone, choice.method) == run]
    return sorted(own, key=lambda choice: choice.decoder)
