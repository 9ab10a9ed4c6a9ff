"""From draws and predictions to the lines of a study's result tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from stairwise._cohort.cohort import Dataset
from stairwise._ordinal.metrics import LOWER_IS_BETTER
from stairwise._ordinal.metrics.grades import Draws, with_level_names
from stairwise._ordinal.metrics.probabilities import reliability
from stairwise._ordinal.metrics.resampling import (
    mean_of_defined,
    percentile_interval,
    simultaneous_interval,
)
from stairwise._ordinal.metrics.weights import confusion
from stairwise._study.scoring import Graded


class Row(NamedTuple):
    backbone: str
    method: str
    decoder: str


KEY = list(Row._fields)
RESULTS = [*KEY, "scope", "target", "metric", "value", "sd", "low", "high"]
# Under --test all, the row that scores the whole procedure.
SELECTED = Row("(selected)", "(selected)", "(selected)")
MOST_DISAGREEMENTS = 200


def result_lines(row: Row, target: str, draws: Draws, levels: Sequence[str] = ()) -> list[tuple]:
    """Both scopes of each metric, from its (ensemble + members, 1 + resamples) draws."""
    draws = with_level_names(draws, levels)
    models = np.stack(list(draws.values()), axis=1)
    ensemble, members = models[0], models[1:]
    single = mean_of_defined(members)
    squares = np.nansum((members[..., 0] - single[:, 0]) ** 2, axis=0)
    freedom = (~np.isnan(members[..., 0])).sum(axis=0) - 1
    spread = np.sqrt(squares / np.where(freedom > 0, freedom, np.nan))
    scopes = (("ensemble", ensemble, np.full(len(draws), np.nan)), ("single", single, spread))
    return [
        (*row, scope, target, *figures)
        for scope, values, sd in scopes
        for figures in zip(draws, values[:, 0], sd, *percentile_interval(values), strict=True)
    ]


def results_table(lines: list[tuple], order: Sequence[Row]) -> pd.DataFrame:
    """results.csv, with the rows in `order`, of which the first is the recommended one."""
    position = {row: index for index, row in enumerate(order)}
    lines = sorted(lines, key=lambda line: (position[Row(*line[:3])], line[3]))
    frame = pd.DataFrame(lines, columns=RESULTS)
    merit = frame["value"].round(3) * np.where(frame["metric"].isin(LOWER_IS_BETTER), 1, -1)
    peers = [frame[name] for name in ("backbone", "scope", "target", "metric")]
    frame["place"] = merit.groupby(peers).rank(method="min").astype("Int64")
    frame["recommended"] = [line[:4] == (*order[0], "ensemble") for line in lines]
    return frame


def differences_table(draws: dict[Row, np.ndarray], order: Sequence[Row]) -> pd.DataFrame:
    """Each row less the first, with intervals that hold for all rows at once."""
    differences = np.stack([draws[row] - draws[order[0]] for row in order])
    low, high = simultaneous_interval(differences)
    return pd.DataFrame(order, columns=KEY).assign(
        difference=differences[:, 0], low=low, high=high, distinguishable=(low > 0) | (high < 0)
    )


def confusions_table(
    counts: dict[tuple[Row, str], np.ndarray], order: Sequence[Row], targets: Sequence[str]
) -> pd.DataFrame:
    keys = [(row, target) for row in order for target in targets]
    tables = [counts[key] for key in keys]
    names = pd.DataFrame([(*row, target) for row, target in keys], columns=[*KEY, "target"])
    frame = names.loc[names.index.repeat([table.size for table in tables])].reset_index(drop=True)
    truth, predicted = np.hstack([np.indices(table.shape).reshape(2, -1) for table in tables])
    return frame.assign(truth=truth, predicted=predicted, count=np.concatenate(tables, axis=None))


def ensemble_confusion(graded: Graded, decoder: int) -> np.ndarray:
    return confusion(graded.truth, graded.given[decoder, 0], graded.probabilities.shape[-1])


def reliability_table(graded: dict[str, Graded], dataset: Dataset) -> pd.DataFrame:
    lines = [
        (target, dataset.scales[target].levels[rank], *figures)
        for target, each in graded.items()
        for rank, *figures in reliability(each.truth, each.probabilities[0])
    ]
    return pd.DataFrame(lines, columns=["target", "threshold", "predicted", "observed", "count"])


def disagreements_table(graded: dict[str, Graded], dataset: Dataset) -> pd.DataFrame:
    """The largest errors, and among equals those whose true level was thought least likely."""
    frame = pd.concat(
        pd.DataFrame(
            {
                "row": np.asarray(dataset.rows)[each.positions],
                "target": target,
                "truth": each.truth,
                "predicted": each.given[0, 0],
                "nearness": -np.abs(each.truth - each.given[0, 0]),
                "belief": each.probabilities[0, np.arange(len(each.truth)), each.truth],
            }
        )
        for target, each in graded.items()
    )
    worst = frame[frame["nearness"] < 0].sort_values(["nearness", "belief", "row"])
    return worst.drop(columns=["nearness", "belief"])[:MOST_DISAGREEMENTS].reset_index(drop=True)
