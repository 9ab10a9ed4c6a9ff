"""The tables of a cohort with several readers, or with labels that are ranges."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from stairwise._cohort.cohort import Cohort
from stairwise._cohort.readings import Readings
from stairwise._evaluation.predictions import ModelPredictions
from stairwise._evaluation.scores import score_grader
from stairwise._ordinal.metrics.resampling import Resamples
from stairwise._ordinal.scale import Scale

ALL_READERS = "(all)"


def reading_tables(
    predictions: Mapping[str, ModelPredictions], cohort: Cohort, resamples: Resamples
) -> dict[str, pd.DataFrame]:
    """Return the tables `panel` and `label_ranges`, as far as the labels call for them."""
    if cohort.readings is None:
        return {}
    parts = {
        "panel": list(_panel(predictions, cohort, cohort.readings, resamples)),
        "label_ranges": list(_ranges(predictions, cohort, cohort.readings)),
    }
    return {name: pd.concat(each, ignore_index=True) for name, each in parts.items() if each}


def _panel(
    predictions: Mapping[str, ModelPredictions],
    cohort: Cohort,
    readings: Readings,
    resamples: Resamples,
) -> Iterator[pd.DataFrame]:
    """Score the model, and the other readers, against each reader in turn and against all."""
    by_target = zip(cohort.scales.items(), readings.columns.values(), strict=True)
    for index, ((target, scale), columns) in enumerate(by_target):
        if not columns.readers:
            continue
        ranks, model = readings.exact(index), predictions[target].ranks[0, 0]
        has_read = ranks >= 0
        is_other = ~np.eye(ranks.shape[1], dtype=bool)
        pairs = np.argwhere(has_read[:, :, None] & has_read[:, None, :] & is_other)
        subsets = {name: pairs[pairs[:, 1] == each] for each, name in enumerate(columns.readers)}
        for reader, own in (subsets | {ALL_READERS: pairs}).items():
            if len(own):
                reference = "column" if columns.own else "median"
                table = _against_reader(ranks, model, own, scale, resamples)
                yield table.assign(target=target, reader=reader, reference=reference)


def _against_reader(
    ranks: np.ndarray, model: np.ndarray, pairs: np.ndarray, scale: Scale, resamples: Resamples
) -> pd.DataFrame:
    """Each pair is a case, the reader who counts as the truth, and another reader.

    The model takes the other reader's place in every pair, so both are scored on the same lines.
    """
    cases, reader, other = pairs.T
    truth, resamples = ranks[cases, reader], resamples.of_rows(cases)
    scores = {}
    for grader, given in (("model", model[cases]), ("others", ranks[cases, other])):
        full = score_grader(truth, given, scale, resamples)
        overall = {name: draws for name, draws in full.draws.items() if ":" not in name}
        scores[grader] = replace(full, draws=overall, counts={})
    scores["difference"] = scores["model"] - scores["others"]
    tables = [each.table(resamples).assign(grader=grader) for grader, each in scores.items()]
    return pd.concat(tables).assign(cases=len(np.unique(cases)))


def _ranges(
    predictions: Mapping[str, ModelPredictions], cohort: Cohort, readings: Readings
) -> Iterator[pd.DataFrame]:
    """Count the cases whose label is a range, and those of them that are graded within it."""
    for index, target in enumerate(cohort.scales):
        if (is_range := readings.is_range[:, index]).any():
            low, high = readings.reference[is_range, index].T
            given = predictions[target].ranks[0, 0][is_range]
            inside = np.count_nonzero((low <= given) & (given <= high))
            yield pd.DataFrame({"target": [target], "cases": [len(given)], "inside": [inside]})
