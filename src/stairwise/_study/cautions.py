"""What a reader of the results must be told. No patient id and no path: these go in the report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from stairwise._cohort.cohort import Dataset
from stairwise._ordinal.metrics import KAPPAS
from stairwise._study.choice import STAND_IN, validation_positions, varied
from stairwise._study.scoring import Graded

MOST_LEVELS_NAMED = 8
# How far below its aim the measured coverage may fall, in standard errors, unremarked.
COVERAGE_SLACK = 3


def cautions(dataset: Dataset, recommended: dict[str, Graded]) -> list[str]:
    found = list(_of_the_choice(dataset))
    for target, graded in recommended.items():
        found += _of_a_target(target, graded, dataset)
    groups = next(iter(recommended.values())).resamples.num_groups
    if groups == 1:
        found.append(
            "The test set is one group, which cannot be resampled: there are no intervals."
        )
    return found


def _of_the_choice(dataset: Dataset) -> Iterator[str]:
    if dataset.settings.metric not in KAPPAS:
        return
    telling = varied(dataset.ranks[validation_positions(dataset.partitions[-1], 1)])
    if not telling.any():
        yield (
            "Kappa is undefined on validation rows that have only one level, "
            f"so the recommendation was made by {STAND_IN.upper()}."
        )
        return
    for target, told in zip(dataset.scales, telling, strict=True):
        if not told:
            yield (
                f"The validation rows of {target!r} have fewer than two levels, "
                "so its kappa had no part in the recommendation."
            )


def _of_a_target(target: str, graded: Graded, dataset: Dataset) -> Iterator[str]:
    levels, truth, given = dataset.scales[target].levels, graded.truth, graded.given[0, 0]
    if not len(truth):
        yield f"No test row has a label for {target!r}, so it is not scored."
        return
    if len(np.unique(truth)) == 1:
        yield (
            f"Every test row of {target!r} has the level {levels[truth[0]]!r}. Its kappa is "
            "undefined for a model that always agrees, and then left out of the mean; "
            "for any other model it is 0."
        )
    never = np.setdiff1d(np.arange(len(levels)), given)
    if len(never):
        yield (
            f"On the test rows, the recommended model never predicts {_listed(levels, never)} "
            f"for {target!r}. Test rows that are truly so: {np.isin(truth, never).sum():,}."
        )
    aim = dataset.settings.coverage
    held = ((graded.low[0, 0] <= truth) & (truth <= graded.high[0, 0])).mean()
    groups = len(np.unique(graded.resamples.group))
    if held < aim - COVERAGE_SLACK * np.sqrt(aim * (1 - aim) / groups):
        yield (
            f"The intervals of levels for {target!r} hold the truth in {held:.0%} of the test "
            f"rows, short of the {aim:.0%} aimed at. These may differ from the validation rows."
        )


def _listed(levels: Sequence[str], ranks: np.ndarray) -> str:
    names = [repr(levels[rank]) for rank in ranks[:MOST_LEVELS_NAMED]]
    if len(ranks) > MOST_LEVELS_NAMED:
        names.append(f"{len(ranks) - MOST_LEVELS_NAMED} more levels")
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} or {names[-1]}"
