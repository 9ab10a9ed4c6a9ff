"""Replace the result tables in a folder. summary.json marks them as a complete set."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from stairwise._files import check_replaceable, write_text
from stairwise._model.grades import DOUBTS, GRADES, with_sheet_rows
from stairwise._sheets.sheet import Sheet
from stairwise._sheets.writing import write_sheet
from stairwise._study.saved import SUMMARY, Summary, table_path


def write_skipped(out: Path, skipped: Mapping[int, str], sheet: Sheet) -> None:
    if skipped:
        table = pd.DataFrame(skipped.items(), columns=["row", "reason"])
        write_sheet(with_sheet_rows(table, sheet), out / "skipped.csv", for_excel=True)


def write_tables(out: Path, tables: Mapping[str, pd.DataFrame], sheet: Sheet) -> None:
    """Remove the summary, and write the tables."""
    # A sheet that is open in Excel must stop the work while the earlier results are still whole.
    for path in (out / GRADES, out / DOUBTS, table_path(out, "results"), *out.glob("tables/*.csv")):
        check_replaceable(path)
    (out / SUMMARY).unlink(missing_ok=True)
    for name, table in tables.items():
        numbered = with_sheet_rows(table, sheet) if "row" in table else table
        write_sheet(numbered, table_path(out, name))


def write_summary(settings_file: Path, summary: Summary) -> None:
    """Write the summary last, with each file's length, by which a damaged file is noticed."""
    out = settings_file.parent
    files = [settings_file, *(table_path(out, name) for name in summary.tables)]
    summary.lines = {path.name: path.read_bytes().count(b"\n") for path in files}
    write_text(out / SUMMARY, summary.model_dump_json(indent=1) + "\n")
