"""Divide cases into training, validation and test sets. No group is ever on two sides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stairwise._errors import StairwiseError
from stairwise._options import SplitOptions

REFIT = -1
"""The `outer` of the partition that, under --test all, fits the saved model on every row."""


@dataclass(frozen=True, eq=False)
class Fold:
    """The positions of the rows that one training learns from, and of those that validate it."""

    train: np.ndarray
    val: np.ndarray


@dataclass(frozen=True, eq=False)
class Partition:
    """Folds that share one test set. Preprocessing may see the rows in `fitting` only."""

    outer: int
    fitting: np.ndarray
    folds: tuple[Fold, ...]
    test: np.ndarray

    @property
    def validated(self) -> np.ndarray:
        """The validation cases of all folds, fold by fold."""
        return np.concatenate([fold.val for fold in self.folds])

    def member_folds(self, repeats: int) -> list[Fold]:
        """List the fold of each of a method's trainings: `repeats` of the first, and so on."""
        return [fold for fold in self.folds for _ in range(repeats)]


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
    options: SplitOptions,
    seed: int,
    *,
    sides: np.ndarray | None = None,
    test: bool = True,
) -> tuple[Partition, ...]:
    """Make a study's partitions. `sides` holds "train", "val" or "test" where rows have one."""
    rows, nothing = np.arange(len(ranks)), np.zeros(0, dtype=np.int64)

    def partition(outer: int, fitting: np.ndarray, tested: np.ndarray) -> Partition:
        folds = _cut_folds(fitting, ranks, groups, options.folds, seed)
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
    if options.test == "all":
        refit = partition(REFIT, rows, nothing)
        outers = (partition(i, fold.train, fold.val) for i, fold in enumerate(refit.folds))
        return (*outers, refit)
    if (count := _labelled_groups(ranks, groups)) < 3:
        raise StairwiseError(
            f"Groups with a label: {count}. A test set and two folds need three. Check --group."
        )
    shares = (1 - options.test, options.test)
    is_test = _assign_parts(ranks, groups, shares, np.random.default_rng([seed, 1])) == 1
    return (partition(0, rows[~is_test], rows[is_test]),)


def split_by_time(
    times: np.ndarray, groups: np.ndarray, *, share: float, start: float | None
) -> np.ndarray:
    """Mark as test the groups that are first seen from `start` on, or else the latest `share`.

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
    parts = _assign_parts(
        ranks[rows], groups[rows], [1 / folds] * folds, np.random.default_rng(seed)
    )
    return tuple(Fold(rows[parts != part], rows[parts == part]) for part in range(folds))


def _assign_parts(
    ranks: np.ndarray, groups: np.ndarray, shares: Sequence[float], rng: np.random.Generator
) -> np.ndarray:
    """Assign each row to a part, so that every part has its share of the groups and of each level.

    Groups are assigned one by one, starting with those that hold most of a level. Each goes where
    it adds least to the chi-squared distance from the wanted counts. scikit-learn's
    StratifiedGroupKFold knows one target and equal shares only.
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
    priority = np.maximum.reduceat(portion * (strata > 0), starts[:-1]) * rng.uniform(1, 2, count)
    labelled = int(np.count_nonzero(priority))
    # Large groups are few, so the count of groups must weigh as much as all targets together.
    weight = portion * np.where(strata == 0, ranks.shape[1] * len(ranks) / count, 1)
    scale = 1 / np.asarray(shares)
    load = np.zeros((strata_count, len(shares)))
    parts = np.empty(count, dtype=np.int64)
    empty = set(range(len(shares)))
    for assigned, group in enumerate(np.argsort(-priority, kind="stable").tolist()):
        own = slice(starts[group], starts[group + 1])
        cost = (weight[own] @ (load[strata[own]] + held[own, None] / 2)) * scale
        part = min(empty) if empty and len(empty) >= labelled - assigned else int(cost.argmin())
        load[strata[own], part] += held[own]
        parts[group] = part
        empty.discard(part)
    return parts[codes]
