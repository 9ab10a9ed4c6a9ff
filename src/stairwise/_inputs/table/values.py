"""Feature columns: numbers and categories, with missing cells."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from stairwise._errors import SHOWN_OF_EACH_KIND, Problems, StairwiseError
from stairwise._inputs.base import Inputs
from stairwise._options import InputOptions, Settings
from stairwise._sheets.decimals import parse_numbers
from stairwise._sheets.sheet import Sheet
from stairwise._spelling import fold, quote

# A saved model names a category or variable only if this many groups share it, so that it
# cannot name a patient. Fewer would teach the network nothing anyway.
FEWEST_GROUPS = 5
HELD_NUMBERS = "This column held numbers in training. Correct or empty the cell."
FEWEST_ROWS_TO_JUDGE = 30
GIVES_AWAY = 0.98
WITH_UNIT = r"[^\w\s]? ?[-+]?\d[\d.,]* ?[^\d]{0,8}"
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|no|nr|mrn|index|row|key)\W*$|^unnamed)|[a-z]I[Dd]$")


@dataclass(frozen=True)
class Column:
    """Both readings of a column, since at prediction the model decides which one counts.

    `numbers` is NaN where a cell is missing or a word. `words` locates the first few words, by row.
    `names` is "" where a cell is empty.
    """

    numeric: bool
    numbers: np.ndarray
    names: pd.Categorical
    words: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> Self:
        """A column that will never be read as categories, and so needs no names."""
        blank = pd.Categorical.from_codes(
            np.zeros(len(numbers), np.int8), pd.Index([""], dtype=object)
        )
        return cls(True, numbers, blank)

    def select(self, rows: np.ndarray) -> Self:
        kept = np.arange(len(self.numbers))[rows]
        found = np.flatnonzero(np.isin(kept, list(self.words))).tolist()
        words = {at: self.words[kept[at]] for at in found}
        return replace(self, numbers=self.numbers[rows], names=self.names[rows], words=words)

    def codes(self) -> np.ndarray:
        """One integer per distinct value, and -1 for a missing one."""
        if self.numeric:
            return pd.factorize(self.numbers)[0]
        return np.where(self.names == "", -1, self.names.codes)


@dataclass(frozen=True)
class TableInputs(Inputs):
    """`groups` has one integer per row, equal for the rows of one patient."""

    columns: dict[str, Column]
    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.groups)

    def select(self, rows: np.ndarray) -> Self:
        columns = {name: column.select(rows) for name, column in self.columns.items()}
        return type(self)(columns, self.groups[rows])

    def digest(self) -> str:
        digest = hashlib.sha256()
        for name, column in self.columns.items():
            digest.update(repr((name, column.numeric)).encode())
            cells = column.numbers if column.numeric else repr(list(column.names)).encode()
            digest.update(bytes(cells))
        return digest.hexdigest()

    def common_categories(self, name: str) -> list[str]:
        """The categories that enough groups share, sorted."""
        names = np.asarray(self.columns[name].names, dtype=object)
        shared_by = pd.Series(self.groups).groupby(names).nunique()
        return [str(category) for category in shared_by.index[shared_by >= FEWEST_GROUPS]]

    def warnings(self, targets: dict[str, np.ndarray]) -> list[str]:
        if len(self) < FEWEST_ROWS_TO_JUDGE:
            return []
        found = []
        for name, column in self.columns.items():
            if doubt := self._doubt(name):
                found.append(f"The column {name!r} {doubt}")
            found += [
                f"The column {name!r} alone gives {target!r} away. If it is not known before "
                "the grade is, leave it out of --features."
                for target, ranks in targets.items()
                if _gives_away(column, ranks)
            ]
        return found

    def _doubt(self, name: str) -> str | None:
        column = self.columns[name]
        codes = column.codes()
        if len(np.unique(codes)) == 1:
            return "is the same in every row, so nothing can be learned from it."
        if column.numeric:
            if _counts_rows(name, column.numbers, groups=len(np.unique(self.groups))):
                return "looks like an id. If it is one, leave it out of --features."
            return None
        distinct = pd.Series(column.names.unique()).astype(str)
        if column.words and distinct.str.fullmatch(WITH_UNIT).sum() > max(10, len(distinct) / 2):
            return (
                "seems to hold numbers with units or signs, and is read as categories. If they "
                "are quantities, write them as bare numbers."
            )
        rare = ~column.names.isin([*self.common_categories(name), ""])
        if rare.sum() > (codes >= 0).sum() / 2:
            return (
                "looks like an id, a date or free text: most of its values belong to fewer than "
                f"{FEWEST_GROUPS} groups, and the model ignores those. Leave it out of --features."
            )
        if spelled_twice(distinct):
            return "has categories that differ only in case or spacing. Make them one, if they are."
        return None


def spelled_twice(names: Iterable[str]) -> bool:
    """Whether two of these distinct names may be one. Nothing is merged: Aa is not AA."""
    folded = list(map(fold, names))
    return len(set(folded)) < len(folded)


def _counts_rows(name: str, numbers: np.ndarray, *, groups: int) -> bool:
    """Whether these are whole numbers, nearly one per group, that run on or are named as ids."""
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if len(distinct) < FEWEST_ROWS_TO_JUDGE or (distinct % 1).any():
        return False
    unique = len(distinct) >= 0.95 * groups
    return bool(ID_NAME.search(name)) or (unique and np.median(np.diff(distinct)) <= 5)


def _gives_away(column: Column, ranks: np.ndarray) -> bool:
    """Whether rows that are neighbours by this column nearly always have the same rank."""
    codes = column.codes()
    known = (ranks >= 0) & (codes >= 0)
    if known.sum() < max(FEWEST_ROWS_TO_JUDGE, (ranks >= 0).sum() / 2):
        return False
    values, ranks = (column.numbers if column.numeric else codes)[known], ranks[known]
    if not column.numeric and len(np.unique(values)) > len(values) / 10:
        return False
    # Ties are shuffled, or a sheet sorted by its target would make every column look guilty.
    order = np.lexsort((np.random.default_rng(0).random(len(values)), values))
    shares = np.bincount(ranks) / len(ranks)
    changes = np.count_nonzero(np.diff(ranks[order])) - (np.count_nonzero(shares) - 1)
    by_chance = len(ranks) * (1 - shares @ shares)
    return bool(by_chance >= 10 and changes <= (1 - GIVES_AWAY) * by_chance)


def category_names(cells: pd.Series) -> pd.Categorical:
    """Cells as category names. A spreadsheet may save the code 12 as 12.0, which is the same."""
    names = cells.str.strip().str.normalize("NFC")
    return pd.Categorical(names.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True).to_numpy(object))


def group_codes(sheet: Sheet, options: InputOptions) -> np.ndarray:
    """One integer per row, equal for rows that are known to be of one patient."""
    column = (options.group if isinstance(options, Settings) else None) or options.id
    return pd.factorize(sheet.cells(column))[0] if column else np.arange(len(sheet.frame))


def read_features(sheet: Sheet, options: InputOptions, problems: Problems) -> TableInputs:
    """The `features` columns. One holds numbers unless most of its filled cells are words."""
    names = list(dict.fromkeys(sheet.column(name) for name in options.features))
    categories = {sheet.column(name) for name in options.categories}
    if strangers := sorted(categories.difference(names)):
        raise StairwiseError(f"--categories names {strangers[0]!r}, which is not in --features.")
    columns = {
        name: Column(False, np.full(len(sheet), np.nan), category_names(sheet.cells(name)))
        if name in categories
        else _read_column(sheet, name, options, problems)
        for name in names
    }
    return TableInputs(columns, group_codes(sheet, options))


def _read_column(sheet: Sheet, name: str, options: InputOptions, problems: Problems) -> Column:
    cells = sheet.cells(name)
    numbers, is_word = parse_numbers(sheet, name, options.decimal)
    words = np.flatnonzero(is_word).tolist()
    numeric = len(words) <= np.count_nonzero(~np.isnan(numbers))

    # A study settles the types here. At prediction they are the model's, which checks them.
    if not (numeric and isinstance(options, Settings)):
        shown = {row: _place(sheet, name, row) for row in words[:SHOWN_OF_EACH_KIND]}
        return Column(bool(numeric), numbers, category_names(cells), shown)
    for row in words:
        problems.add(
            "A column of numbers holds something else. Correct or empty the cell, or name the "
            "column in --categories.",
            _place(sheet, name, row),
            row=row,
        )
    return Column.of_numbers(numbers)


def find_words(sheet: Sheet, name: str, options: InputOptions, problems: Problems) -> None:
    """Note each row that has a word where a model expects a number."""
    column = sheet.column(name)
    for row in np.flatnonzero(parse_numbers(sheet, column, options.decimal)[1]).tolist():
        problems.add(HELD_NUMBERS, _place(sheet, column, row), row=row)


def _place(sheet: Sheet, name: str, row: int) -> str:
    return f"{sheet.where(row, name)}: {quote(str(sheet.frame[name].iat[row]).strip())}"
