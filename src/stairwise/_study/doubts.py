"""doubts.csv: a study's labels, ranked by the held-out evidence against them."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from stairwise._evaluation.predictions import ModelPredictions
from stairwise._model.grader import Grader
from stairwise._model.grades import ROW_COLUMN, SPLIT_COLUMN, join_grades
from stairwise._study.held_out import out_of_fold
from stairwise._study.linear_probe import probe_probabilities
from stairwise._study.outputs import Runs
from stairwise._study.plan import Plan
from stairwise._study.selection import Candidate

log = logging.getLogger("stairwise")


class Opinion(NamedTuple):
    """What a model that never learned from some cases makes of one of their targets."""

    split: str
    target: str
    positions: np.ndarray
    probabilities: np.ndarray
    ranks: np.ndarray


def doubt(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Compute the expected number of levels between each label and the truth.

    Unlike the probability of the label, this tells a far miss from a near one.

    >>> doubt(np.array([[0.5, 0.5, 0.0], [0.5, 0.0, 0.5]]), np.array([0, 0])).tolist()
    [0.5, 1.0]
    """
    distances = np.abs(np.arange(probabilities.shape[1]) - labels[:, None])
    return (probabilities * distances).sum(axis=1)


def doubtful_labels(
    plan: Plan,
    runs: Runs,
    chosen: Candidate,
    tested: Mapping[str, ModelPredictions],
    grader: Grader,
) -> pd.DataFrame:
    """Make a line for each label that has a held-out prediction, the most doubtful first."""
    cohort, sheet, parts = plan.data.cohort, plan.data.sheet, []
    for opinion in _opinions(plan, runs, chosen, tested, grader):
        labels = cohort.labels[opinion.target][opinion.positions]
        levels = np.array(cohort.scales[opinion.target].levels, dtype=object)
        rows = cohort.rows[opinion.positions]
        columns = {
            "target": opinion.target,
            "doubt": doubt(opinion.probabilities, labels).round(4),
            "stairwise_predicted": levels[opinion.ranks],
            SPLIT_COLUMN: opinion.split,
            ROW_COLUMN: sheet.lines[rows],
        }
        parts.append(pd.DataFrame(columns, index=rows)[labels >= 0])
    lines = pd.concat(parts).sort_values(["doubt", ROW_COLUMN], ascending=[False, True])
    cases = sheet.typed.iloc[lines.index.to_numpy()].reset_index(drop=True)
    return join_grades(cases, lines)


def _opinions(
    plan: Plan,
    runs: Runs,
    chosen: Candidate,
    tested: Mapping[str, ModelPredictions],
    grader: Grader,
) -> Iterator[Opinion]:
    data, (partition, *others) = plan.data, plan.data.partitions
    held_out = [("test", data.test, tested)]
    if not others:
        held_out.append(("val", partition.validated, out_of_fold(runs, data, partition, chosen)))
    for split, positions, predictions in held_out:
        for target, own in predictions.items():
            yield Opinion(split, target, positions, own.probabilities[0], own.ranks[0, 0])

    never_held_out = np.setdiff1d(partition.fitting, partition.validated)
    if others or not len(never_held_out):
        return
    probed = probe_probabilities(plan.parts[0], grader.predictor.parts()[0], never_held_out)
    if not probed:
        log.info(
            "doubts.csv leaves out the %d training rows, which no model held out. To rank them "
            "too, mark the --split column's validation rows as train.",
            len(never_held_out),
        )
    for target, probabilities in probed.items():
        medians = (probabilities.cumsum(axis=1) < 0.5).sum(axis=1)
        yield Opinion("train", target, never_held_out, probabilities, medians)
