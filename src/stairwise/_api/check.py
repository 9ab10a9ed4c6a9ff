"""Read everything and train nothing."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Unpack

import pandas as pd

from stairwise._cohort.counts import level_counts, split_table
from stairwise._errors import SHOWN_OF_EACH_KIND
from stairwise._keywords import CompareKeywords
from stairwise._options.base import PathLike
from stairwise._options.help import documents
from stairwise._study.data import StudyData, read_study_data
from stairwise._study.options import study_options
from stairwise._study.request import Request, SheetLike, read_request
from stairwise._study.workspace import Workspace

log = logging.getLogger("stairwise")


@dataclass(frozen=True)
class Checked:
    """What `stairwise.check` found.

    Attributes:
        levels: The number of rows by target, level and side of the split.
        splits: Each row's side and fold, as in a study's `splits.csv`.
        warnings: Doubts about the data that would not stop a study.
        skipped: With `skip_bad_rows`, why each row was left out, by its position in the sheet.

    Example:
        >>> stairwise.check(sheet, features="dose", target="grade").skipped
        {}
    """

    levels: pd.DataFrame
    splits: pd.DataFrame
    warnings: list[str]
    skipped: dict[int, str]


@documents(study_options())
def check(
    sheet: SheetLike | None = None,
    *,
    config: PathLike | None = None,
    **options: Unpack[CompareKeywords],
) -> Checked:
    """Read and check the data as `compare` does, and train nothing.

    Args:
        sheet: The label sheet: a file, a DataFrame, or a folder of images per level.
        config: A TOML file of options. Keywords win over it.
        **options: Those of `compare`; see below.

    Returns:
        The counts of the levels, the split and any warnings.

    Raises:
        StairwiseError: It lists every problem that was found.

    Example:
        >>> checked = stairwise.check(sheet, features="dose", target="grade")
        >>> checked.levels["test"].tolist()
        [6, 6, 6, 0]
    """
    data = read_and_warn(read_request(sheet, None, config, options), list_all=True)
    return Checked(
        level_counts(data.cohort, data.partitions),
        split_table(data.cohort, data.partitions),
        data.warnings,
        data.skipped,
    )


def read_and_warn(request: Request, *, list_all: bool = False) -> StudyData:
    """Read the data, and log its warnings and its first skipped rows, or all of them."""
    excluded = Workspace(request.out).excluded_rows() if request.out else []
    data = read_study_data(
        request.sheet, request.options, has_test=request.has_test, excluded=excluded
    )
    for warning in data.warnings:
        log.warning("%s", warning)
    reasons = list(data.skipped.values())
    shown = reasons if list_all else reasons[:SHOWN_OF_EACH_KIND]
    for reason in shown:
        log.warning("Skipped: %s", reason)
    if len(shown) < len(reasons):
        log.warning("Skipped %d more rows, which skipped.csv lists.", len(reasons) - len(shown))
    return data
