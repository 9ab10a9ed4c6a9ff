"""Who is trained on, who validates and who is tested. No group is ever on two sides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stairwise._errors import StairwiseError

if TYPE_CHECKING:
    from stairwise._cohort.cohort import Dataset
    from stairwise._options import Settings

REFIT = -1
"""The `outer` of the partition that, under --test all, fits the saved model on every row."""


@dataclass(frozen=True, eq=False)
class Fold:
    """The positions of the rows that one training learns from, and of those that judge it."""

    train: np.ndarray
    val: np.ndarray


@dataclass(frozen=True, eq=False)
class Partition:
    """Folds that share one test set. Preprocessing may see the rows in `fitting` only."""

    outer: int
    fitting: np.ndarray
    folds: tuple[Fold, ...]
    test: np.ndarray


def make_folds(
    ranks: np.ndarray, groups: np.ndarray | None, folds: int, seed: int
) -> tuple[Fold, ...]:
    """Cut all rows into folds of whole groups, stratified by every target's levels."""
    rows = np.arange(len(ranks))
    groups = rows if groups is None else np.asarray(groups)
    return _cut_folds(rows, ranks.reshape(len(ranks), -1), groups, folds, seed)


def make_partitions(
    ranks: np.ndarray,
    groups: np.ndarray,
    settings: Settings,
    *,
    sides: np.ndarray | None = None,
    test: bool = True,
) -> tuple[Partition, ...]:
    """Every partition of a study. `sides` holds "train", "val" or "test" where rows have one."""
    rows, nothing = np.arange(len(ranks)), np.zeros(0, dtype=np.int64)

    def partition(outer: int, fitting: np.ndarray, tested: np.ndarray) -> Partition:
        folds = _cut_folds(fitting, ranks, groups, settings.folds, settings.seed)
        return Partition(outer, fitting, folds, tested)

    if sides is not None:
        train, val, tested = (rows[sides == side] for side in ("train", "val", "test"))
        if not len(train) or (test and not len(tested)):
            raise StairwiseError(
                f"The --split column marks no row as {'test' if len(train) else 'train'}. "
                "Mark some, or leave out --split to have a split drawn."
            )
        tested = tested if test else nothing
        if len(val):
            return (Partition(0, train, (Fold(train, val),), tested),)
        return (partition(0, train, tested),)
    if not test:
        return (partition(0, rows, nothing),)
    if settings.test == "all":
        refit = partition(REFIT, rows, nothing)
        outers = (partition(i, fold.train, fold.val) for i, fold in enumerate(refit.folds))
        return (*outers, refit)
    if (count := _labelled_groups(ranks, groups)) < 3:
        raise StairwiseError(
            f"Groups with a label: {count}. A test set and two folds need three. Check --group."
        )
    shares = (1 - settings.test, settings.test)
    is_test = _deal(ranks, groups, shares, np.random.default_rng([settings.seed, 1])) == 1
    return (partition(0, rows[~is_test], rows[is_test]),)


def split_by_time(
    times: np.ndarray, groups: np.ndarray, *, share: float, start: float | None
) -> np.ndarray:
    """Each row's side when the groups first seen from `start` on, or the latest share, are tested.

    An earlier group's rows from the test's start on get "": training on them would look ahead,
    and testing on them would test a known patient.
    """
    first = pd.Series(times).groupby(pd.factorize(groups)[0])
    arrivals = np.sort(first.min().to_numpy())
    if start is None:
        # Groups that arrive together stay together, so the share is met as nearly as ties allow.
        moments, earlier = np.unique(arrivals, return_index=True)
        if len(moments) < 2:
            raise StairwiseError("All groups start at the same --time, so none is the latest.")
        start = moments[1 + np.argmin(np.abs(earlier[1:] - (1 - share) * len(arrivals)))]
    elif not arrivals[0] < start <= arrivals[-1]:
        side = "before" if start <= arrivals[0] else "at or after"
        raise StairwiseError(f"No group is first seen {side} --test-from. Choose another time.")
    is_test = first.transform("min").to_numpy() >= start
    return np.where(is_test, "test", np.where(times < start, "train", ""))


def splits_frame(dataset: Dataset) -> pd.DataFrame:
    """splits.csv: a line per row and partition, with the fold in which the row is validated."""
    frames = []
    for partition in dataset.partitions:
        if partition.outer == REFIT:
            continue
        side = np.full(len(dataset.rows), "", dtype=object)
        fold = np.full(len(dataset.rows), np.nan)
        for number, each in enumerate(partition.folds):
            side[each.val], fold[each.val] = "val", number
        side[partition.fitting], side[partition.test] = "train", "test"
        columns = {"row": dataset.rows, "group": dataset.groups, "split": side, "fold": fold}
        frames.append(pd.DataFrame(columns).assign(outer=partition.outer)[side != ""])
    return pd.concat(frames, ignore_index=True).astype({"fold": "Int64"})


def _labelled_groups(ranks: np.ndarray, groups: np.ndarray) -> int:
    return len(pd.unique(groups[(ranks >= 0).any(axis=1)]))


def _cut_folds(
    rows: np.ndarray, ranks: np.ndarray, groups: np.ndarray, folds: int, seed: int
) -> tuple[Fold, ...]:
    count = _labelled_groups(ranks[rows], groups[rows])
    if count < folds:
        remedy = f"Give --folds {count}, or more data." if count > 1 else "Check --group."
        raise StairwiseError(
            f"{folds} folds need {folds} groups with a label outside the test set, "
            f"but there are {count}. {remedy}"
        )
    parts = _deal(ranks[rows], groups[rows], [1 / folds] * folds, np.random.default_rng(seed))
    return tuple(Fold(rows[parts != part], rows[parts == part]) for part in range(folds))


def _deal(
    ranks: np.ndarray, groups: np.ndarray, shares: Sequence[float], rng: np.random.Generator
) -> np.ndarray:
    """Each row's part, so that every part has its share of the groups and of each level.

    Groups are dealt one by one, those that hold most of some level first. Each goes where it adds
    least to the chi-squared distance from the wanted counts. scikit-learn's StratifiedGroupKFold
    knows one target and equal shares only.
    """
    codes = pd.factorize(groups, sort=True)[0]
    count = int(codes.max()) + 1
    # A stratum is a level of a target. Stratum 0 counts the groups themselves.
    width = int(ranks.max()) + 1
    strata_count = 1 + width * ranks.shape[1]
    row, target = np.nonzero(ranks >= 0)
    cells = codes[row] * strata_count + 1 + target * width + ranks[row, target]
    cells, held = np.unique(np.r_[cells, np.arange(count) * strata_count], return_counts=True)
    owner, strata = np.divmod(cells, strata_count)
    starts = np.searchsorted(owner, np.arange(count + 1))
    portion = held / np.bincount(strata, held)[strata]

    # The jitter lets the seed vary the split even where no two groups are alike.
    urgency = np.maximum.reduceat(portion * (strata > 0), starts[:-1]) * rng.uniform(1, 2, count)
    labelled = int(np.count_nonzero(urgency))
    # Large groups are few, so the count of groups must weigh as much as all targets together.
    weight = portion * np.where(strata == 0, ranks.shape[1] * len(ranks) / count, 1)
    scale = 1 / np.asarray(shares)
    load = np.zeros((strata_count, len(shares)))
    parts = np.empty(count, dtype=np.int64)
    empty = set(range(len(shares)))
    for dealt, group in enumerate(np.argsort(-urgency, kind="stable").tolist()):
        own = slice(starts[group], starts[group + 1])
        cost = (weight[own] @ (load[strata[own]] + held[own, None] / 2)) * scale
        part = min(empty) if empty and len(empty) >= labelled - dealt else int(cost.argmin())
        load[strata[own], part] += held[own]
        parts[group] = part
        empty.discard(part)
    return parts[codes]
