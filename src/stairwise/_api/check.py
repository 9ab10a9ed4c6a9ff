"""Read everything and train nothing."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import pandas as pd

from stairwise._api.request import PathLike, Request, SheetLike, read_request
from stairwise._cohort.cohort import Dataset, read_dataset
from stairwise._cohort.splits import splits_frame
from stairwise._errors import SHOWN_OF_EACH_KIND
from stairwise._ordinal.metrics.weights import cost_matrices

log = logging.getLogger("stairwise")


@dataclass(frozen=True)
class Checked:
    """Rows per target, level and split; the table of `splits.csv`; doubts; skipped rows."""

    levels: pd.DataFrame
    splits: pd.DataFrame
    warnings: list[str]
    skipped: dict[int, str]


def check(
    sheet: SheetLike | None = None, *, config: PathLike | None = None, **options: Any
) -> Checked:
    """Make the checks that `compare` makes first, with the same options.

    Every problem found is raised together, in one `StairwiseError`.
    """
    dataset = read_checked(read_request(sheet, None, config, options), list_all=True)
    return Checked(dataset.level_counts(), splits_frame(dataset), dataset.warnings, dataset.skipped)


def read_checked(request: Request, *, test: bool = True, list_all: bool = False) -> Dataset:
    """Read the data, and log its warnings and skipped rows."""
    dataset = read_dataset(request.sheet, request.settings, test=test)
    cost_matrices(dataset.settings.costs, dataset.scales)
    for warning in dataset.warnings:
        log.warning("%s", warning)
    reasons = list(dataset.skipped.values())
    shown = reasons if list_all else reasons[:SHOWN_OF_EACH_KIND]
    for reason in shown:
        log.warning("Skipped: %s", reason)
    if len(shown) < len(reasons):
        log.warning("Skipped %d more rows, which skipped.csv lists.", len(reasons) - len(shown))
    return dataset
