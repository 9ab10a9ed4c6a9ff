"""Read a cohort from a label sheet."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from stairwise._cohort import checks
from stairwise._cohort.cohort import Cohort
from stairwise._cohort.labels import read_groups
from stairwise._cohort.readings import label_columns, read_readings
from stairwise._errors import Problems, StairwiseError
from stairwise._inputs.base import Input, Reading
from stairwise._options import LabelOptions, Mode, SheetOptions, flag
from stairwise._sheets.sheet import Sheet, read_sheet


def open_label_sheet(
    source: Path | pd.DataFrame,
    labels: LabelOptions,
    roles: Mapping[str, str],
    options: SheetOptions,
) -> Sheet:
    """Open a sheet. `roles` maps each other column that it must have to the option naming it."""
    if isinstance(source, Path) and source.is_dir() and not any(map(Path.is_dir, source.iterdir())):
        raise StairwiseError(f"{source} has no subfolders. Give it one per level, or a sheet.")
    if not labels.target:
        what = "what the --readers grade" if labels.readers else "the graded columns"
        raise StairwiseError(f"Name {what} with --target.")
    named = [*labels.columns(), *roles]
    return read_sheet(source, named, options, patient_pattern=labels.patient_pattern)


def refuse_double_roles(sheet: Sheet, labelled: Collection[str], roles: Mapping[str, str]) -> None:
    for name, option in roles.items():
        if (column := sheet.column(name)) in labelled:
            raise StairwiseError(f"{column!r} is a target, so it cannot also be {flag(option)}.")


def read_cohort(reading: Reading, labels: LabelOptions, input: Input, mode: Mode) -> Cohort:
    """Read every row. Faulty rows are noted in `reading.problems`, and must be left out later."""
    sheet, problems = reading.sheet, reading.problems
    checks.find_summary_row(sheet, problems)
    scales, ranks, readings = read_readings(
        sheet, label_columns(sheet, labels), labels.levels, problems, reading.options.missing
    )
    groups = read_groups(sheet, labels.group, problems)
    values = input.read(reading, groups, mode)
    if (identities := values.identities()) is not None:
        originals = checks.first_occurrences(identities)
        if labels.group:
            checks.find_copies_across_groups(sheet, originals, groups, problems, input.noun)
        else:
            groups = groups[originals]
    return Cohort(np.arange(len(sheet)), scales, ranks, groups, values, readings)


def rows_to_skip(problems: Problems, rows: int, *, allowed: bool) -> dict[int, str]:
    """Return the faulty rows with their reasons, if skipping them is allowed and cures all faults.

    Otherwise, raise the faults.
    """
    try:
        problems.raise_any()
    except StairwiseError as error:
        skipped = problems.drop_rows()
        if not skipped or len(skipped) == rows:
            raise
        if not allowed:
            hint = f"--skip-bad-rows leaves out the faulty rows ({len(skipped):,} of {rows:,})."
            raise StairwiseError(f"{error}\n{hint}") from None
        problems.raise_any()
        return skipped
    return {}


def skipped_warning(skipped: int, sheet: Sheet) -> str:
    cases = "Rows" if sheet.owners is None else "Bags"
    return f"{cases} left out for a fault: {skipped:,} of {len(sheet.cases):,}."
