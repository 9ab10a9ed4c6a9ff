"""Which rows of a study lead the report, and their scores."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from stairwise._cohort.cohort import MISSING_LEVEL
from stairwise._ordinal.decoders.registry import PAPER_DECODERS
from stairwise._ordinal.metrics import LOWER_IS_BETTER
from stairwise._ordinal.metrics.grades import MEAN
from stairwise._report.terms import Score
from stairwise._study.tables import KEY, SELECTED, Row

if TYPE_CHECKING:
    from stairwise._study.saved import Saved


class Findings:
    """A study's results, indexed for look-up.

    `saved` is the row that model/ holds. `recommended` is the row that scores it: the same one,
    or under --test all the row of the whole procedure.
    """

    def __init__(self, study: Saved) -> None:
        self.study = study
        self.settings = study.settings
        self.summary = study.summary
        self.metric: str = study.settings.metric
        self.targets = study.settings.target
        self.overall = MEAN if len(self.targets) > 1 else self.targets[0]
        self.nested = study.settings.test == "all"
        self.is_ensemble = study.summary.folds * study.settings.repeats > 1
        self.saved = Row(study.summary.backbone, study.summary.method, study.summary.decoder)
        self.recommended = SELECTED if self.nested else self.saved
        ordered = study.table("validation")
        self.validation = dict(zip(_rows(ordered), ordered["value"].tolist(), strict=True))
        self.combinations = [row for row in self.validation if row != SELECTED]
        self.backbones = list(dict.fromkeys(row.backbone for row in self.combinations))

    @cached_property
    def rows(self) -> list[Row]:
        """Every row: the recommended one, then the others by validation score."""
        return list(dict.fromkeys([self.recommended, self.saved, *self.validation]))

    @cached_property
    def best_of_each(self) -> list[Row]:
        """For each backbone and method, the decoder that did best on validation rows."""
        best: dict[tuple[str, str], Row] = {}
        for row in self.rows:
            best.setdefault((row.backbone, row.method), row)
        return list(best.values())

    @cached_property
    def leading(self) -> list[Row]:
        best = set(self.best_of_each)
        return [row for row in self.rows if row in best or row.decoder in PAPER_DECODERS]

    def compared(self, backbone: str) -> list[Row]:
        """The rows of one backbone's table. All backbones get the same, so that places compare."""
        best: dict[str, str] = {}
        for row in self.rows:
            best.setdefault(row.method, row.decoder)
        return [
            row
            for row in self.rows
            if row.backbone == backbone
            and (row.decoder in PAPER_DECODERS or row.decoder == best[row.method])
        ]

    @cached_property
    def _scores(self) -> dict[tuple[str, ...], Score]:
        results = self.study.table("results")
        keys = results[[*KEY, "scope", "target", "metric"]].to_numpy(object).tolist()
        figures = results[list(Score._fields)].to_numpy(float).tolist()
        return {tuple(key): Score(*values) for key, values in zip(keys, figures, strict=True)}

    def score(self, row: Row, metric: str, target: str = "", *, scope: str = "ensemble") -> Score:
        return self._scores.get((*row, scope, target or self.overall, metric), Score())

    def has(self, metric: str) -> bool:
        return (*self.recommended, "ensemble", self.overall, metric) in self._scores

    @cached_property
    def differences(self) -> dict[Row, Score]:
        """Each other row minus the recommended one, on the chosen metric."""
        table = self.study.table("differences")
        figures = table[["difference", "low", "high"]].to_numpy(float).tolist()
        return {
            row: Score(value, low=low, high=high)
            for row, (value, low, high) in zip(_rows(table), figures, strict=True)
            if row != self.recommended
        }

    def verdict(self, row: Row) -> str:
        """How a row stands against the recommended one."""
        if row == self.recommended:
            return "recommended"
        gap = self.differences.get(row, Score())
        if pd.isna(gap.low) or pd.isna(gap.high):
            return "undefined"
        if gap.low <= 0 <= gap.high:
            return "not distinguishable"
        return "better" if (gap.high < 0) == (self.metric in LOWER_IS_BETTER) else "worse"

    @cached_property
    def levels(self) -> dict[str, list[str]]:
        return scales(self.study.table("levels"))

    @cached_property
    def _confusions(self) -> pd.Series:
        table = self.study.table("confusions")
        return table.set_index([*KEY, "target", "truth", "predicted"])["count"].sort_index()

    def confusion(self, row: Row, target: str) -> list[list[int]]:
        """Counts by true level, then by given level."""
        return self._confusions.loc[(*row, target)].unstack().to_numpy(int).tolist()

    def label(self, row: Row) -> str:
        if row == SELECTED:
            return row.method
        backbone = [row.backbone] if len(self.backbones) > 1 else []
        return " / ".join([*backbone, row.method, row.decoder])


def scales(level_counts: pd.DataFrame) -> dict[str, list[str]]:
    named = level_counts[level_counts["level"] != MISSING_LEVEL]
    return {str(name): list(part["level"]) for name, part in named.groupby("target", sort=False)}


def places(values: Sequence[float], metric: str) -> list[int | None]:
    """Places among these values. Those equal at three decimals share one.

    >>> places([0.5081, 0.6, 0.5079, 0.1, float("nan")], "kappa")
    [2, 1, 2, 4, None]
    """
    rounded = pd.Series([round(value, 3) for value in values], dtype=float)
    ranked = rounded.rank(method="min", ascending=metric in LOWER_IS_BETTER)
    return [None if pd.isna(place) else int(place) for place in ranked]


def _rows(table: pd.DataFrame) -> list[Row]:
    return [Row(*key) for key in table[KEY].to_numpy(object).tolist()]
