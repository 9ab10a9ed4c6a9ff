"""Tables that describe a split."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stairwise._cohort.cohort import Cohort
from stairwise._cohort.splits import REFIT, Partition

MISSING_LEVEL = "(missing)"


def split_table(cohort: Cohort, partitions: Sequence[Partition]) -> pd.DataFrame:
    """Make splits.csv: a line per case and partition, with the fold that validates the case."""
    frames = []
    for partition in partitions:
        if partition.outer == REFIT:
            continue
        side = np.full(len(cohort), "", dtype=object)
        fold = np.full(len(cohort), np.nan)
        for number, each in enumerate(partition.folds):
            side[each.val], fold[each.val] = "val", number
        side[partition.fitting], side[partition.test] = "train", "test"
        columns = {"row": cohort.rows, "group": cohort.groups, "split": side, "fold": fold}
        frames.append(pd.DataFrame(columns).assign(outer=partition.outer)[side != ""])
    return pd.concat(frames, ignore_index=True).astype({"fold": "Int64"})


def level_counts(cohort: Cohort, partitions: Sequence[Partition]) -> pd.DataFrame:
    """Count the cases by target, level and side of the split.

    Cases that folds are cut from count as train. Under --test all, every case counts as train
    and as test.
    """
    validated = [fold.val for partition in partitions for fold in partition.folds]
    train = partitions[-1].fitting
    sides = {
        "train": train,
        "val": np.setdiff1d(np.concatenate(validated), train),
        "test": np.concatenate([partition.test for partition in partitions]),
    }
    frames = []
    for target, ranks in cohort.labels.items():
        levels = [*cohort.scales[target].levels, MISSING_LEVEL]
        slots = ranks % len(levels)  # The rank -1 wraps around to the last slot.
        counts = {
            side: np.bincount(slots[positions], minlength=len(levels))
            for side, positions in sides.items()
        }
        frames.append(pd.DataFrame({"target": target, "level": levels, **counts}))
    return pd.concat(frames, ignore_index=True)
