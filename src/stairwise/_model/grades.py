"""The sheet of grades that `predict`, `evaluate` and every study write."""

from __future__ import annotations

import logging
from collections.abc import Mapping

import pandas as pd

from stairwise._evaluation.predictions import ModelPredictions
from stairwise._ordinal.scale import Scale
from stairwise._sheets.sheet import Sheet

log = logging.getLogger("stairwise")

GRADES, DOUBTS = "grades.csv", "doubts.csv"
ERROR_COLUMN, ROW_COLUMN, SPLIT_COLUMN = "stairwise_error", "stairwise_row", "stairwise_split"
UNFAMILIAR_COLUMN = "stairwise_unfamiliar"


def grade_columns(
    predictions: Mapping[str, ModelPredictions], scales: Mapping[str, Scale]
) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: column
            for target, own in predictions.items()
            for name, column in own.columns(target, scales[target]).items()
        }
    )


def join_grades(cases: pd.DataFrame, grades: pd.DataFrame) -> pd.DataFrame:
    """Put the grades beside the sheet's columns. A new column gives way if its name is taken."""
    renamed = {}
    for name in grades.columns.intersection(cases.columns):
        renamed[name] = name
        while renamed[name] in cases.columns:
            renamed[name] = f"stairwise_{renamed[name]}"
        log.warning("The sheet has a column %r, so the new one is called %r.", name, renamed[name])
    return pd.concat([cases, grades.rename(columns=renamed).set_axis(cases.index)], axis=1)


def with_sheet_rows(table: pd.DataFrame, sheet: Sheet) -> pd.DataFrame:
    """Beside `row`, which counts from 0 for programs, add the number that a spreadsheet shows."""
    return table.assign(**{ROW_COLUMN: sheet.lines[table["row"].to_numpy(int)]})
