"""The recommended model's held-out predictions: its operating points, and grades.csv."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from stairwise._cohort.splits import Partition
from stairwise._evaluation.operating_points import fit_operating_points
from stairwise._evaluation.predictions import ModelPredictions
from stairwise._model.grades import ROW_COLUMN, SPLIT_COLUMN, grade_columns, join_grades
from stairwise._ordinal.methods import Layout
from stairwise._ordinal.operating_point import OperatingPoint
from stairwise._study.data import StudyData
from stairwise._study.outputs import Runs
from stairwise._study.selection import Candidate


def out_of_fold(
    runs: Runs, data: StudyData, partition: Partition, chosen: Candidate
) -> dict[str, ModelPredictions]:
    """Grade `partition.validated`, each case by the average of the members that held it out."""
    val, repeats = (
        runs[chosen.backbone, chosen.method][partition.outer].val,
        data.options.training.repeats,
    )
    folds = [np.stack(val[start : start + repeats]) for start in range(0, len(val), repeats)]
    by_target = Layout(chosen.method, data.cohort.num_levels).split(np.concatenate(folds, axis=1))
    return {
        target: ModelPredictions.decode(decision, outputs, [chosen.decoder], members=False)
        for (target, decision), outputs in zip(chosen.decisions.items(), by_target, strict=True)
    }


def operating_points(
    runs: Runs, data: StudyData, partition: Partition, chosen: Candidate
) -> dict[str, OperatingPoint]:
    """Choose the operating points, if any were asked for, on the partition's validation cases."""
    if data.options.operating_point.flag_from is None:
        return {}
    predictions = out_of_fold(runs, data, partition, chosen)
    cohort = data.cohort.select(partition.validated)
    return fit_operating_points(predictions, cohort, data.options.operating_point)


def held_out_grades(
    runs: Runs, data: StudyData, chosen: Candidate, tested: Mapping[str, ModelPredictions]
) -> pd.DataFrame:
    """Make grades.csv: the test cases and, unless all cases were tested, the validation cases."""
    scales, (partition, *others) = data.cohort.scales, data.partitions
    parts = [grade_columns(tested, scales).assign(**{SPLIT_COLUMN: "test"}).set_axis(data.test)]
    if not others:
        points = operating_points(runs, data, partition, chosen)
        validated = {
            target: own.flagged(points.get(target))
            for target, own in out_of_fold(runs, data, partition, chosen).items()
        }
        columns = grade_columns(validated, scales).assign(**{SPLIT_COLUMN: "val"})
        parts.append(columns.set_axis(partition.validated))
    grades = pd.concat(parts).sort_index()
    rows = data.cohort.rows[grades.index]
    grades[ROW_COLUMN] = data.sheet.lines[rows]
    return join_grades(data.sheet.typed.iloc[rows], grades)
