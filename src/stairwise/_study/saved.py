"""A finished study, as its folder holds it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from stairwise._errors import StairwiseError, unknown
from stairwise._inputs.registry import input_class
from stairwise._options.base import PathLike
from stairwise._sheets.writing import read_table
from stairwise._study.format1 import TABLES as FORMAT_1_TABLES
from stairwise._study.format1 import is_whole_table
from stairwise._study.options import StudyOptions
from stairwise._study.settings_file import read_settings

SETTINGS, EVALUATION = "study.toml", "evaluation.toml"
SUMMARY, CARD = "summary.json", "README.md"
TRAINED_MODEL = "A stairwise model that was trained on other data"
"""How the description of a backbone begins that is itself a saved model."""
TEXT_COLUMNS = (
    "backbone",
    "method",
    "decoder",
    "scope",
    "target",
    "metric",
    "level",
    "threshold",
    "by",
    "subgroup",
    "reference",
    "column",
    "category",
    "measurement",
    "contrast",
    "reader",
    "input",
)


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
    tables: tuple[str, ...] = FORMAT_1_TABLES
    prefers_simpler: bool = False
    """Whether near ties in validation went to the simpler row. In format 1 they did not."""
    learners: dict[str, list[str]] = {}
    """By backbone, what each of its learners says of itself. Format 1 did not record this."""
    has_label_ranges: bool = False
    lines: dict[str, int] = {}
    """By file name, the number of lines that were written. Format 1 did not record this."""


def table_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.csv" if name == "results" else folder / "tables" / f"{name}.csv"


@dataclass(frozen=True)
class Saved:
    """What a report is drawn from: a study's final options, its summary and its tables.

    `loaded` holds the tables that have been read, or that were never written to the folder.
    """

    folder: Path
    options: StudyOptions
    summary: Summary
    loaded: dict[str, pd.DataFrame] = field(default_factory=dict)
    sheet: Path | None = None

    @classmethod
    def open(cls, folder: PathLike) -> Saved:
        folder = Path(folder).expanduser()
        settings = folder / (EVALUATION if (folder / EVALUATION).is_file() else SETTINGS)
        if not settings.is_file():
            raise StairwiseError(f"{folder} is not a study folder: it has no {SETTINGS}.")
        try:
            summary = Summary.model_validate_json((folder / SUMMARY).read_bytes())
        except (OSError, ValueError):
            raise _damaged(folder, SUMMARY) from None
        if _is_cut(settings, summary):
            raise _damaged(folder, settings.name)
        asked, resolved = read_settings(settings)
        if "kind" not in resolved:
            raise _damaged(folder, settings.name)
        options = StudyOptions.of(input_class(resolved["kind"]), asked | resolved)
        if not set(options.labels.target) <= set(options.labels.levels or ()):
            raise _damaged(folder, settings.name)
        return cls(folder, options, summary, sheet=asked.get("sheet"))

    def has(self, name: str) -> bool:
        return name in self.summary.tables

    def table(self, name: str) -> pd.DataFrame:
        if not self.has(name):
            raise unknown("table", name, self.summary.tables)
        if name not in self.loaded:
            path = table_path(self.folder, name)
            try:
                table = read_table(path, TEXT_COLUMNS)
                is_whole = not _is_cut(path, self.summary) and self._is_consistent(name, table)
            except (OSError, ValueError, KeyError):
                is_whole = False
            if not is_whole:
                raise _damaged(self.folder, path.name)
            self.loaded[name] = table
        return self.loaded[name]

    def _is_consistent(self, name: str, table: pd.DataFrame) -> bool:
        """Check a table whose length was not recorded against the other tables."""
        if self.summary.lines or self.summary.tables != FORMAT_1_TABLES:
            return True
        other = table_path(self.folder, "differences" if name == "validation" else "validation")
        combinations = len(other.read_bytes().splitlines()) - 1 if other.exists() else 0
        return is_whole_table(name, table, combinations, len(self.options.labels.target))


def _is_cut(path: Path, summary: Summary) -> bool:
    return path.read_bytes().count(b"\n") < summary.lines.get(path.name, 1)


def _damaged(folder: Path, name: str) -> StairwiseError:
    return StairwiseError(
        f"The study in {folder} is unfinished or damaged: {name} cannot be read in full. "
        "Run its command again; finished trainings are kept."
    )


class Study:
    """Finished results. `compare` and `evaluate` return one, and `Study(folder)` opens it again.

    Args:
        folder: The folder that `compare` wrote.

    Example:
        >>> study = stairwise.Study(study_folder)
        >>> study.results.query("recommended and metric == 'mae'")["target"].tolist()
        ['grade', '(mean)']
    """

    def __init__(self, folder: PathLike) -> None:
        self._saved = Saved.open(folder)

    def __repr__(self) -> str:
        return f"Study({str(self.folder)!r})"

    @property
    def folder(self) -> Path:
        """The study's folder."""
        return self._saved.folder

    @property
    def results(self) -> pd.DataFrame:
        """The test scores, as in `results.csv`."""
        return self.table("results")

    @property
    def failures(self) -> list[str]:
        """Why trainings failed, if any did. Their methods are not in the results."""
        return list(self._saved.summary.failures)

    def table(self, name: str) -> pd.DataFrame:
        """Read one of the study's tables.

        Args:
            name: The name of a file in `tables/`, such as "validation" or "differences".

        Returns:
            A copy of the table.

        Example:
            >>> list(stairwise.Study(study_folder).table("validation").columns)
            ['backbone', 'method', 'decoder', 'value']
        """
        return self._saved.table(name).copy()
