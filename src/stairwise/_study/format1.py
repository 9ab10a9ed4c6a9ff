"""Read what a study of format 1 stored. Its study.toml lists choices and defaults together."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd

from stairwise._errors import StairwiseError
from stairwise._sheets.writing import read_table

# Every format-1 study.toml has all of these keys, whether or not they applied.
DEFAULTS = {
    "features": [],
    "categories": [],
    "event_columns": [],
    "skip_bad_rows": False,
    "test": 0.2,
    "folds": 5,
    "coverage": 0.9,
    "resamples": 2000,
    "seed": 0,
    "repeats": 1,
    "size": 224,
    "rotation": 15.0,
    "aspect": 4 / 3,
    "crop": 0.08,
    "brightness": 0.4,
    "noise": 0.1 / 255,
    "flip": False,
    "steps": 50,
    "gallery": 0,
}
TABLES = (
    "results",
    "validation",
    "differences",
    "confusions",
    "reliability",
    "disagreements",
    "curves",
    "levels",
)
# The file does not say which of these the user chose, so they count as defaults of its mode.
RECIPE = ("epochs", "batch_size", "lr", "weight_decay", "optimizer", "schedule", "patience")
LATE_ROW = "dates from the test period, but its group was seen before"


def is_whole_table(name: str, table: pd.DataFrame, combinations: int, targets: int) -> bool:
    """Tell whether a table has the rows that a study of so many combinations and targets writes."""
    if name == "levels":
        return bool((table["level"] == "(missing)").sum() >= targets)
    if name not in ("results", "validation", "differences", "confusions"):
        return True
    rows = table.groupby(["backbone", "method", "decoder"]).size()
    if len(rows) < combinations or table.empty:
        return False
    if name == "results":
        return bool(table["target"].iloc[-1] == "(mean)")
    return rows.nunique() == 1


def faulty_rows(folder: Path) -> list[int]:
    """List the rows that a study left out as faulty. A later release may be able to read them."""
    if not (folder / "skipped.csv").is_file():
        return []
    try:
        skipped = read_table(folder / "skipped.csv", ["reason"])
        # Rows that a split by time left out still count when that split is cut again.
        faulty = skipped.loc[~skipped["reason"].str.contains(LATE_ROW, regex=False), "row"]
        # The list can date from an earlier attempt in this folder, whose rows were then mended.
        used = read_table(folder / "splits.csv", [])["row"]
        return faulty[~faulty.isin(used)].astype(int).tolist()
    except (OSError, ValueError, KeyError):
        raise StairwiseError(
            f"skipped.csv or splits.csv in {folder} is damaged. Restore it, or give --out a new "
            "folder."
        ) from None


def separate_defaults(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what was asked and what was resolved. A file that a user wrote is all asked."""
    if not options.keys() >= {*DEFAULTS, "mode"}:
        return options, {}
    defaults = DEFAULTS if "costs" in options else DEFAULTS | {"metric": "kappa-quadratic"}
    resolved = {
        name: value
        for name, value in options.items()
        if name in RECIPE or (name in defaults and value == defaults[name])
    }
    asked = {name: value for name, value in options.items() if name not in resolved}
    kinds = {"image": "image", "text": "text", "id": "series"}
    kind = next((kind for option, kind in kinds.items() if option in options), "table")
    if kind in ("image", "text") and "id" in asked:
        # The id grouped the rows, and any features beside it were never read.
        asked.setdefault("group", asked.pop("id"))
        asked.pop("features", None)
    return asked, resolved | {"kind": kind, "mode": options["mode"]}
