"""A model beside a second reader, on the cases that both of them and the reference graded."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from stairwise._cohort.annotations import Reader
from stairwise._cohort.cohort import Cohort
from stairwise._evaluation.predictions import ModelPredictions
from stairwise._evaluation.scores import Scores, score_grader
from stairwise._ordinal.metrics.grades import MEAN
from stairwise._ordinal.metrics.resampling import Resamples
from stairwise._ordinal.scale import MISSING


def reader_table(
    predictions: Mapping[str, ModelPredictions],
    cohort: Cohort,
    readers: Mapping[str, Reader],
    resamples: Resamples,
) -> pd.DataFrame:
    """Score the graders "model" and "reader", and their paired "difference", model minus reader."""
    by_target = {}
    for target, reader in readers.items():
        model, scale = predictions[target], cohort.scales[target]
        truth = np.where(reader.ranks >= 0, cohort.labels[target], MISSING)
        of_model, of_reader = (
            score_grader(truth, given, scale, resamples, costs=model.costs)
            for given in (model.ranks[0, 0], reader.ranks)
        )
        by_target[target] = {"model": of_model, "reader": of_reader}
    by_target[MEAN] = {
        grader: Scores.mean([each[grader] for each in by_target.values()])
        for grader in ("model", "reader")
    }
    for graders in by_target.values():
        graders["difference"] = graders["model"] - graders["reader"]
    tables = {
        (target, grader): scores.table(resamples)
        for target, by_grader in by_target.items()
        for grader, scores in by_grader.items()
    }
    keys = ["target", "grader"]
    return pd.concat(tables, names=keys).reset_index(keys).reset_index(drop=True)
