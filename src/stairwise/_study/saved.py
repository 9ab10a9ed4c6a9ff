"""A finished study, as its folder holds it."""

from __future__ import annotations

import os
from pathlib import Path

import pandas as pd
from pydantic import BaseModel, ValidationError

from stairwise._errors import StairwiseError, unknown
from stairwise._options import Settings
from stairwise._sheets.writing import read_table
from stairwise._study.config import read_config

CONFIG, SUMMARY, CARD = "study.toml", "summary.json", "README.md"
TABLES = (
    *("results", "validation", "differences", "confusions"),
    *("reliability", "disagreements", "curves", "levels"),
)
TEXT_COLUMNS = ("backbone", "method", "decoder", "scope", "target", "metric", "level", "threshold")


class Summary(BaseModel):
    """The facts of a study that its tables do not hold. Nothing in it names a patient."""

    rows: int
    groups: int
    test_rows: int
    test_groups: int
    skipped: int
    trainings: int
    folds: int
    backbone: str
    method: str
    decoder: str
    warnings: list[str]
    failures: list[str]
    backbones: dict[str, str]
    versions: dict[str, str]


def table_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.csv" if name == "results" else folder / "tables" / f"{name}.csv"


class Saved:
    """All that a study's folder says of it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = folder = Path(folder).expanduser()
        if not (folder / CONFIG).is_file():
            raise StairwiseError(f"{folder} is not a study folder: it has no {CONFIG}.")
        options = read_config(folder / CONFIG)
        self.sheet: Path | None = options.pop("sheet", None)
        self.settings = Settings.of(**options)
        self._tables: dict[str, pd.DataFrame] = {}
        try:
            self.summary = Summary.model_validate_json((folder / SUMMARY).read_bytes())
        except (OSError, ValidationError):
            raise self._unfinished(SUMMARY) from None

    def has(self, name: str) -> bool:
        """Whether the study saved a table of this name."""
        return table_path(self.folder, name).is_file()

    def table(self, name: str) -> pd.DataFrame:
        if name not in TABLES:
            raise unknown("table", name, TABLES)
        if name not in self._tables:
            path = table_path(self.folder, name)
            try:
                self._tables[name] = read_table(path, TEXT_COLUMNS)
            except (OSError, ValueError):
                raise self._unfinished(path.name) from None
        return self._tables[name]

    def _unfinished(self, name: str) -> StairwiseError:
        return StairwiseError(
            f"The study in {self.folder} is unfinished or damaged: {name} cannot be read. Run "
            "its `compare` command again; finished trainings are kept."
        )


class Study:
    """A finished study, as `stairwise.compare` returns it. `Study(folder)` opens one again."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._saved = Saved(folder)

    def __repr__(self) -> str:
        return f"Study({str(self.folder)!r})"

    @property
    def folder(self) -> Path:
        return self._saved.folder

    @property
    def results(self) -> pd.DataFrame:
        """`results.csv`: the test scores."""
        return self.table("results")

    @property
    def failures(self) -> list[str]:
        """Why trainings failed, if any did. Their methods are not in the results."""
        return list(self._saved.summary.failures)

    def table(self, name: str) -> pd.DataFrame:
        """One of the files in `tables/`, such as "validation" or "differences"."""
        return self._saved.table(name).copy()
