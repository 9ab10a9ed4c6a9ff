"""Sheets that a spreadsheet opens as text, and that stairwise reads back unchanged."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from stairwise._errors import StairwiseError
from stairwise._files import atomic
from stairwise._sheets.escaping import guard, unguard
from stairwise._spelling import spell

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".csv.gz", ".tsv.gz")
_WORKBOOK_ROWS, _WORKBOOK_COLUMNS, _WORKBOOK_CHARACTERS = 1_048_575, 16_384, 32_767
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check_destination(path: Path) -> str:
    """The format of a sheet to be written. Call it before the work whose result goes there."""
    if path.is_dir():
        raise StairwiseError(f"{path} is a folder. Give the name of a file, such as grades.csv.")
    for suffix in _SUFFIXES:
        if path.name.lower().endswith(suffix):
            return suffix
    raise StairwiseError(f"{path.name}: end the name with one of {', '.join(_SUFFIXES)}.")


def write_sheet(frame: pd.DataFrame, path: Path) -> None:
    """Write a table, without its index, in the format that the suffix names."""
    suffix = check_destination(path)
    with atomic(path) as scratch:
        if suffix == ".parquet":
            frame.to_parquet(scratch, index=False)
        elif suffix == ".xlsx":
            _write_workbook(frame, scratch)
        else:
            safe = _map_texts(frame, guard)
            # Python quotes a carriage return only if it is part of the line ending.
            returns = any(c.astype(str).str.contains("\r").any() for _, c in _texts(safe).items())
            safe.to_csv(
                scratch,
                index=False,
                sep="\t" if ".tsv" in suffix else ",",
                lineterminator="\r\n" if returns else "\n",
            )


def read_table(path: Path, text_columns: Iterable[str]) -> pd.DataFrame:
    """Read a CSV file that `write_sheet` wrote. Only an empty cell of a number is missing."""
    texts = set(map(guard, text_columns))
    header = pd.read_csv(path, nrows=0).columns
    frame = pd.read_csv(
        path,
        dtype=dict.fromkeys(texts, str),
        keep_default_na=False,
        na_values={name: [""] for name in header if name not in texts},
    )
    return _map_texts(frame, unguard)


def _texts(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"])


def _map_texts(frame: pd.DataFrame, change: Any) -> pd.DataFrame:
    def convert(value: Any) -> Any:
        return change(value) if isinstance(value, str) else value

    changed = frame.copy()
    for name, cells in _texts(frame).items():
        if cells.astype(str).str.match(r"\s*['=@+-]").any():
            changed[name] = cells.astype(object).map(convert)
    return changed.rename(columns=convert)


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    longest = max((c.astype(str).str.len().max() for _, c in _texts(frame).items()), default=0)
    if (
        len(frame) > _WORKBOOK_ROWS
        or frame.shape[1] > _WORKBOOK_COLUMNS
        or longest > _WORKBOOK_CHARACTERS
    ):
        raise StairwiseError("The table, or a cell, is too large for Excel. Write a .csv file.")
    book = Workbook(write_only=True)
    worksheet = book.create_sheet("stairwise")

    def cell(value: Any) -> Any:
        if isinstance(value, int | float) and math.isfinite(value):
            return value
        text = _NOT_IN_XML.sub("\ufffd", spell(value))
        if not text:
            return None
        written = WriteOnlyCell(worksheet, text)
        written.data_type = "s"  # Else openpyxl makes a formula of what starts with "=".
        return written

    worksheet.append([cell(name) for name in frame.columns])
    for row in frame.astype(object).itertuples(index=False):
        worksheet.append([cell(value) for value in row])
    book.save(path)
