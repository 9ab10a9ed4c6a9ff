"""Describe a cohort as a paper does: a table of its characteristics, and the flow of its rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from stairwise._cohort.annotations import Annotations
from stairwise._cohort.cohort import Cohort
from stairwise._cohort.counts import MISSING_LEVEL
from stairwise._cohort.splits import Partition
from stairwise._cohort.subgroups import pool_rare


def cohort_tables(
    cohort: Cohort,
    annotations: Annotations,
    sides: Mapping[str, np.ndarray],
    exclusions: Iterable[str],
) -> dict[str, pd.DataFrame]:
    """Make the tables "cohort" and "exclusions". Neither holds a patient's data.

    Args:
        cohort: The cases that were kept.
        annotations: Their subgroups.
        sides: The positions in each part of the split, which is "train", "val" or "test".
            A single part has the name "all".
        exclusions: For each row that was left out, the kind of reason.
    """
    # The first sentence names the fault. The rest gives a remedy, and may hold a path.
    reasons = Counter(re.split(r"[.:](?: |$)", reason)[0] for reason in exclusions)
    return {
        "cohort": _characteristics(cohort, annotations, sides),
        "exclusions": pd.DataFrame(reasons.most_common(), columns=["reason", "count"]),
    }


def sides_of(partitions: tuple[Partition, ...]) -> dict[str, np.ndarray]:
    """Find the parts that together hold each case once. Cases that folds are cut from train."""
    last = partitions[-1]
    if len(partitions) > 1:
        return {"all": last.fitting}
    validated = np.concatenate([fold.val for fold in last.folds])
    sides = {"train": last.fitting, "val": np.setdiff1d(validated, last.fitting), "test": last.test}
    return {side: positions for side, positions in sides.items() if len(positions)}


def _characteristics(
    cohort: Cohort, annotations: Annotations, sides: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """Count cases and groups, and then the cases in each level and subgroup: a column per side."""
    variables: dict[tuple[str, str], pd.Series] = {}
    for target, ranks in cohort.labels.items():
        levels = list(cohort.scales[target].levels)
        if (ranks < 0).any():
            levels.append(MISSING_LEVEL)
        # The rank -1 wraps around to the last category.
        variables["level", target] = pd.Series(
            np.array(levels)[ranks], dtype=pd.CategoricalDtype(levels)
        )
    for column, subgroups in annotations.subgroups.items():
        variables["subgroup", column] = pd.Series(pool_rare(subgroups, cohort.groups))
    lines = [
        ["cases", "", "", *map(len, sides.values())],
        ["groups", "", "", *(len(set(cohort.groups[rows])) for rows in sides.values())],
    ]
    for (kind, column), values in variables.items():
        counts = [values.iloc[rows].value_counts() for rows in sides.values()]
        for name in values.cat.categories:
            lines.append([kind, column, name, *(each[name] for each in counts)])
    return pd.DataFrame(lines, columns=["kind", "column", "category", *sides])
