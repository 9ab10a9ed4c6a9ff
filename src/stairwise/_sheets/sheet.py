"""A sheet of any format as one table of text, with the row numbers that a spreadsheet shows."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, tee
from pathlib import Path

import numpy as np
import pandas as pd

from stairwise import _limits
from stairwise._errors import Problems, StairwiseError, unknown
from stairwise._options import SheetOptions
from stairwise._sheets import formats
from stairwise._sheets.escaping import map_texts, unguard
from stairwise._sheets.folders import is_image_name, list_images
from stairwise._sheets.rows import column_key, find_header, table_below
from stairwise._spelling import fold, quote, spell

_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".json", ".jsonl", ".sav", ".pdf")


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table that was read from a file, a folder of images or a DataFrame.

    Attributes:
        frame: Every cell as text, "" if it is empty. Rows count from 0.
        name: What messages call the sheet.
        folder: The folder that relative paths in the sheet start from.
        lines: The number of each row as the user sees it.
        stored: The cells as a typed format stores them. None for a text file.
        delimiter: The separator of a text file. None for other formats.
        is_listing: Whether the rows are the files in a folder of images.
        orders: The categories of each ordered Categorical column.
        unnamed: The columns whose header cell was empty.
        repeated: The names that several columns had.
        notes: Warnings about the file. They never quote a cell.
        remembered: The decimal mark and date order that a model was trained with.
    """

    frame: pd.DataFrame
    name: str
    folder: Path
    lines: np.ndarray
    stored: pd.DataFrame | None = None
    delimiter: str | None = None
    is_listing: bool = False
    orders: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unnamed: tuple[str, ...] = ()
    repeated: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    remembered: SheetOptions = field(default_factory=SheetOptions)

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def typed(self) -> pd.DataFrame:
        """`frame` with the source's own numbers, dates and booleans.

        A column that mixes types is text, because Parquet cannot store it otherwise.
        """
        if self.stored is None:
            return self.frame
        typed = self.stored.copy()
        for name, cells in typed.loc[:, typed.dtypes == np.dtype(object)].items():
            is_mixed = pd.api.types.infer_dtype(cells) in ("mixed", "mixed-integer")
            typed[name] = self.frame[name] if is_mixed else cells.convert_dtypes()
        return typed

    def column(self, name: str) -> str:
        """Return a column's real name, which may differ in case, spaces and underscores."""
        columns, key = self.frame.columns, column_key(name)
        matches = [name] if name in columns else [c for c in columns if column_key(c) == key]
        if not matches:
            shown = (c if len(c) < 80 and c.isprintable() else quote(c) for c in columns)
            raise StairwiseError(f"{self.name}: {unknown('column', name, shown)}")
        if len(matches) > 1 or matches[0] in self.repeated:
            raise StairwiseError(f"{self.name} has several columns called {name!r}. Rename one.")
        return matches[0]

    def cells(self, name: str) -> pd.Series:
        """Return a column's cells, without the spaces around them."""
        return self.frame[self.column(name)].str.strip()

    def where(self, row: int, column: str | None = None) -> str:
        """Describe the place of a row, or of one of its cells, for a message."""
        if self.is_listing:
            return str(Path(self.name, self.frame["image"].iloc[row]))
        place = f"{self.name}, row {self.lines[row]}"
        return place if column is None else f"{place}, column {column!r}"


def read_sheet(
    source: str | os.PathLike[str] | pd.DataFrame,
    named: Sequence[str],
    options: SheetOptions,
    *,
    limit: int = _limits.SHEET_ROWS,
    remembered: SheetOptions | None = None,
) -> Sheet:
    """Read a sheet.

    Args:
        source: A file, a folder of images, an image or a DataFrame. Images give the column
            `image`, and subfolders also give the column `level`.
        named: The columns that must exist. The header is the first row that has them all.
        options: The worksheet and the encoding, where the user named them.
        limit: The largest number of rows to accept.
        remembered: The options that a model was trained with. They settle ambiguous numbers
            and dates when neither an explicit option nor the rest of the column does.
    """
    if isinstance(source, pd.DataFrame):
        sheet = _from_frame(source, "the DataFrame", Path(), limit)
    elif isinstance(source, str | os.PathLike):
        try:
            sheet = _from_path(Path(source).expanduser(), named, options, limit)
        except OSError as error:
            raise StairwiseError(
                f"{source} cannot be opened: {error.strerror}. Check the path."
            ) from None
    else:
        raise StairwiseError(f"A sheet is a path or a DataFrame, not {type(source).__name__}.")
    missing = Problems()
    for name in dict.fromkeys(named):
        try:
            sheet.column(name)
        except StairwiseError as error:
            missing.add("Name the columns as the sheet's header does:", str(error))
    missing.raise_any()
    if not len(sheet):
        raise StairwiseError(f"{sheet.name} has no rows below its header. Export it again.")
    return replace(sheet, remembered=remembered or SheetOptions())


def _from_path(path: Path, named: Sequence[str], options: SheetOptions, limit: int) -> Sheet:
    suffix, size = path.suffix.lower(), path.stat().st_size
    if path.is_dir() or is_image_name(path):
        frame, notes = list_images(path)
        folder = path if path.is_dir() else path.parent
        return replace(_from_frame(frame, str(folder), folder, limit), is_listing=True, notes=notes)
    formats.check_size(path, size)
    if suffix in _OTHER_FORMATS:
        raise StairwiseError(f"{path.name}: {suffix} files are not read. Save it as .xlsx or .csv.")
    if suffix in (".xlsx", ".xlsm"):
        return _from_workbook(path, named, options.worksheet, limit)
    if suffix in (".parquet", ".pq"):
        return _from_frame(formats.read_parquet(path, limit), path.name, path.parent, limit)
    return _from_text(path, named, options.encoding, limit)


def _from_text(path: Path, named: Sequence[str], given: str | None, limit: int) -> Sheet:
    text, encoding = formats.read_text(path, given)
    delimiter = formats.detect_delimiter(text, path.name)
    header = find_header(formats.delimited_rows(text, delimiter, path.name), named)
    rows = formats.delimited_rows(text, delimiter, path.name)
    frame, short_rows = table_below(header, rows, path.name, limit)
    notes = []
    if short_rows:
        notes.append(
            f"Rows with fewer cells than the header: {short_rows:,}. Their last cells count as "
            "empty; check that the file is not cut off."
        )
    if encoding == "Windows-1252" and not given and not text.isascii():
        notes.append(
            "A sheet was read as Windows-1252 text. If letters look wrong, give --encoding."
        )
    frame = map_texts(frame, unguard, "'") if "'" in text else frame
    sheet = _assemble(list(map(unguard, header.titles)), frame, path.name, path.parent)
    return replace(sheet, delimiter=delimiter, notes=tuple(notes))


def _from_workbook(path: Path, named: Sequence[str], given: str | None, limit: int) -> Sheet:
    with formats.open_workbook(path) as worksheets:
        title = _choose_worksheet(worksheets, path.name, named, given)
        name = f"{path.name}, worksheet {title!r}" if len(worksheets) > 1 else path.name
        header = find_header(formats.worksheet_rows(worksheets[title]), named)
        # Cells to the right of the header are notes, and can be thousands of columns away.
        while header.titles and not header.titles[-1]:
            header.titles.pop()
        rows, copies = tee(formats.worksheet_rows(worksheets[title], len(header.titles)))
        frame, _ = table_below(header, (list(map(spell, row)) for row in rows), name, limit)
        filled = (row for line, row in enumerate(copies, 1) if line in frame.index)
        stored = pd.DataFrame(islice(filled, len(frame)), columns=frame.columns, dtype=object)
    return _assemble(header.titles, frame, name, path.parent, stored)


def _choose_worksheet(
    worksheets: dict[str, formats.Worksheet], name: str, named: Sequence[str], given: str | None
) -> str:
    if given is not None:
        for title in worksheets:
            if fold(title) == fold(given):
                return title
        raise StairwiseError(f"{name}: {unknown('worksheet', given, worksheets)}")
    visible = [title for title, sheet in worksheets.items() if sheet.sheet_state == "visible"]
    headers = {
        title: find_header(formats.worksheet_rows(worksheets[title]), named) for title in visible
    }
    fitting = [title for title in visible if headers[title].is_complete]
    candidates = fitting or visible
    if len(candidates) != 1:
        raise StairwiseError(
            f"{name}: {'several' if fitting else 'none'} of its worksheets hold the columns "
            f"{', '.join(named) or 'needed'}. Choose with --worksheet: {', '.join(candidates)}."
        )
    return candidates[0]


def _from_frame(stored: pd.DataFrame, name: str, folder: Path, limit: int) -> Sheet:
    formats.check_shape(name, *stored.shape, limit)
    levels = [n for n in stored.index.names if n is not None and n not in stored.columns]
    stored = stored.reset_index(level=levels).reset_index(drop=True)
    frame = pd.DataFrame({i: _as_text(column) for i, (_, column) in enumerate(stored.items())})
    orders = {
        spell(title).strip(): tuple(map(spell, dtype.categories))
        for title, dtype in stored.dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    }
    sheet = _assemble(list(map(spell, stored.columns)), frame, name, folder, stored)
    return replace(sheet, orders=orders)


def _as_text(column: pd.Series) -> pd.Index:
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):  # Cells that cannot be hashed, such as lists.
        return pd.Index(column.map(str))
    # As Python floats, float32 values would gain digits.
    values = distinct.to_numpy() if distinct.dtype.kind == "f" else distinct
    # A missing cell has the code -1, which selects the empty text at the end.
    return pd.Index([*map(spell, values), ""]).take(codes)


def _assemble(
    titles: list[str],
    frame: pd.DataFrame,
    name: str,
    folder: Path,
    stored: pd.DataFrame | None = None,
) -> Sheet:
    """Give every column a name of its own, and drop those with neither a title nor a value."""
    positions: dict[str, int] = {}
    unnamed, repeated = [], []
    for position, title in enumerate(map(str.strip, titles)):
        if title in positions:
            repeated.append(title)
            positions[f"{title} (column {position + 1})"] = position
        elif title:
            positions[title] = position
        elif frame[position].str.strip().ne("").any():
            unnamed.append(f"(column {position + 1})")
            positions[unnamed[-1]] = position

    def select(table: pd.DataFrame) -> pd.DataFrame:
        columns = table.iloc[:, list(positions.values())]
        return columns.set_axis(list(positions), axis=1).reset_index(drop=True)

    return Sheet(
        frame=select(frame),
        name=name,
        folder=folder.absolute(),
        lines=frame.index.to_numpy(),
        stored=None if stored is None else select(stored),
        unnamed=tuple(unnamed),
        repeated=tuple(repeated),
    )
