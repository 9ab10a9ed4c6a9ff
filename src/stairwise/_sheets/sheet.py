"""A label sheet of any format as one table of text, with the row numbers that its owner sees."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stairwise import _limits
from stairwise._errors import Problems, StairwiseError, unknown
from stairwise._options import SheetOptions
from stairwise._sheets import formats
from stairwise._sheets.escaping import unguard
from stairwise._sheets.folders import is_image_name, list_images
from stairwise._spelling import fold, quote, spell

_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".json", ".jsonl", ".sav", ".pdf")
_ROWS_AT_ONCE = 500


@dataclass(frozen=True, eq=False)
class Sheet:
    """`frame` holds every cell as text, "" if empty, indexed by 0-based data row.

    `lines` are the rows' numbers as their owner sees them. `delimiter` is None where the format
    has typed cells. `orders` are the categories of ordered Categoricals. `unnamed` columns had an
    empty header cell and `repeated` ones share theirs. `notes` are doubts that quote no cell.
    """

    frame: pd.DataFrame
    name: str
    folder: Path
    lines: np.ndarray
    delimiter: str | None = None
    is_listing: bool = False
    orders: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unnamed: tuple[str, ...] = ()
    repeated: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.frame)

    def column(self, name: str) -> str:
        """The column's real name, which may differ in case, spaces and underscores."""
        columns = self.frame.columns
        matches = [name] if name in columns else [c for c in columns if _key(c) == _key(name)]
        if not matches:
            shown = (c if len(c) < 80 and c.isprintable() else quote(c) for c in columns)
            raise StairwiseError(f"{self.name}: {unknown('column', name, shown)}")
        if len(matches) > 1 or matches[0] in self.repeated:
            raise StairwiseError(f"{self.name} has several columns called {name!r}. Rename one.")
        return matches[0]

    def cells(self, name: str) -> pd.Series:
        """A column's cells, without the spaces around them."""
        return self.frame[self.column(name)].str.strip()

    def where(self, row: int, column: str | None = None) -> str:
        """The place of a data row, or of one of its cells, for a message."""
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
) -> Sheet:
    """Read a sheet of at most `limit` rows, whose header is the first row that holds `named`.

    A folder or an image file gives the column `image`, and subfolders also the column `level`.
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
    return sheet


def _from_path(path: Path, named: Sequence[str], options: SheetOptions, limit: int) -> Sheet:
    suffix = path.suffix.lower()
    size = path.stat().st_size
    if path.is_dir() or is_image_name(path):
        listing = list_images(path)
        folder = path if path.is_dir() else path.parent
        sheet = _from_frame(listing.frame, str(folder), folder, limit)
        return replace(sheet, is_listing=True, notes=listing.notes)
    formats.check_size(path, size)
    if suffix in _OTHER_FORMATS:
        raise StairwiseError(f"{path.name}: {suffix} files are not read. Save it as .xlsx or .csv.")
    if suffix in _WORKBOOKS:
        with formats.open_workbook(path) as worksheets:
            title = _choose_worksheet(worksheets, path.name, named, options.worksheet)
            name = f"{path.name}, worksheet {title!r}" if len(worksheets) > 1 else path.name
            top = _top(worksheets[title])
            # Cells right of the header are notes in the margin, and can lie thousands away.
            width = len(top[_find_header(top, named)[0]]) if top else None
            rows = formats.worksheet_rows(worksheets[title], width)
            return _from_rows(rows, name, path.parent, named, limit, delimiter=None)
    if suffix in _PARQUET:
        return _from_frame(formats.read_parquet(path, limit), path.name, path.parent, limit)
    text, encoding = formats.read_text(path, options.encoding)
    rows, delimiter = formats.delimited_rows(text, path.name)
    sheet = _from_rows(rows, path.name, path.parent, named, limit, delimiter=delimiter)
    if encoding == "cp1252" and not options.encoding and not text.isascii():
        note = "A sheet was read as Windows-1252 text. If letters look wrong, give --encoding."
        return replace(sheet, notes=(*sheet.notes, note))
    return sheet


def _key(name: str) -> str:
    return re.sub(r"[ _]+", " ", fold(name))


def _find_header(rows: list[list[str]], named: Sequence[str]) -> tuple[int, bool]:
    """The first row that holds all the names; failing that, the likeliest, for the message."""
    wanted = set(map(_key, named))
    scores = []
    for position, row in enumerate(rows):
        filled = [cell for cell in row if cell.strip()]
        found = wanted.intersection(_key(unguard(cell)) for cell in filled)
        if wanted and found == wanted:
            return position, True
        scores.append((len(found), min(len(filled), 3)))
    return scores.index(max(scores)) if scores else 0, not wanted and any(map(any, rows))


def _top(worksheet: Any) -> list[list[str]]:
    return list(islice(formats.worksheet_rows(worksheet), _limits.HEADER_ROWS))


def _choose_worksheet(
    worksheets: dict[str, Any], name: str, named: Sequence[str], given: str | None
) -> str:
    if given is not None:
        for title in worksheets:
            if fold(title) == fold(given):
                return title
        raise StairwiseError(f"{name}: {unknown('worksheet', given, worksheets)}")
    visible = [title for title, sheet in worksheets.items() if sheet.sheet_state == "visible"]
    fitting = [title for title in visible if _find_header(_top(worksheets[title]), named)[1]]
    candidates = fitting or visible
    if len(candidates) != 1:
        raise StairwiseError(
            f"{name}: {'several' if fitting else 'none'} of its worksheets hold the columns "
            f"{', '.join(named) or 'needed'}. Choose with --worksheet: {', '.join(candidates)}."
        )
    return candidates[0]


def _from_rows(
    rows: formats.Rows,
    name: str,
    folder: Path,
    named: Sequence[str],
    limit: int,
    *,
    delimiter: str | None,
) -> Sheet:
    top = list(islice(rows, _limits.HEADER_ROWS))
    if not any(map(any, top)):
        raise StairwiseError(f"{name} has no header in its first {_limits.HEADER_ROWS} rows.")
    position, complete = _find_header(top, named)
    header = top[position]
    formats.check_shape(name, 0, len(header), limit)
    # Without the named columns, only the header matters: the caller says what it lacks.
    body = chain(top[position + 1 :], rows) if complete else iter(())
    width = len(header)
    problems = Problems()
    blocks, lines, kept, short, line = [], [], 0, 0, position + 1
    while batch := list(islice(body, _ROWS_AT_ONCE)):
        cells: list[str] = []
        numbers = []
        for row in batch:
            line += 1
            if not any(map(str.strip, row)):
                continue
            if len(row) != width:
                if any(map(str.strip, row[width:])):
                    problems.add(
                        f"Rows have more cells than the header's {width}. Put quotation marks "
                        f"around cells that hold {delimiter!r}, or name every column:",
                        f"{name}, row {line}",
                    )
                short += len(row) < width
                row = row[:width] + [""] * (width - len(row))
            cells += row
            numbers.append(line)
        problems.raise_any()
        kept += len(numbers)
        # Empty rows count for less, but must not be without end either.
        formats.check_shape(name, max(kept, (line - position - 1) // 4), width, limit)
        blocks.append(pa.array(cells, pa.large_string()))
        lines.append(np.array(numbers, dtype=np.int64))
    flat = pa.concat_arrays([pa.array([], pa.large_string()), *blocks])
    del blocks
    columns = [flat.take(np.arange(start, len(flat), width)) for start in range(width)]
    if delimiter:
        header, columns = list(map(unguard, header)), list(map(_unguarded, columns))
    sheet = _assemble(header, columns, name, folder, np.concatenate([np.zeros(0, int), *lines]))
    note = (
        f"Rows with fewer cells than the header: {short:,}. Their last cells count as empty; "
        "check that the file is not cut off."
    )
    return replace(sheet, delimiter=delimiter, notes=(note,) if delimiter and short else ())


def _unguarded(column: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(column, "'")).as_py():
        return column
    return pa.array(map(unguard, column.to_pylist()), pa.large_string())


def _from_frame(frame: pd.DataFrame, name: str, folder: Path, limit: int) -> Sheet:
    formats.check_shape(name, *frame.shape, limit)
    if indexed := [n for n in frame.index.names if n is not None and n not in frame.columns]:
        frame = frame.reset_index(level=indexed)
    header, columns, orders = [], [], {}
    for label, values in frame.items():
        header.append(spell(label))
        try:
            codes, distinct = pd.factorize(values)
        except (TypeError, NotImplementedError):  # Lists and the like, in a column of no concern.
            codes, distinct = np.arange(len(values)), pd.Index(values.map(str))
        # NumPy's own scalars keep a float32 from gaining digits.
        scalars = distinct.to_numpy() if distinct.dtype.kind == "f" else distinct
        texts = pa.array([*map(spell, scalars), ""], pa.large_string())
        columns.append(texts.take(np.where(codes < 0, len(distinct), codes)))
        if isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.ordered:
            orders[header[-1].strip()] = tuple(map(spell, values.dtype.categories))
    return replace(_assemble(header, columns, name, folder, np.arange(len(frame))), orders=orders)


def _assemble(
    header: list[str], columns: list[pa.Array], name: str, folder: Path, lines: np.ndarray
) -> Sheet:
    header = [title.strip() for title in header]
    counts = Counter(header)
    table, unnamed = {}, []
    for number, (title, column) in enumerate(zip(header, columns, strict=True), 1):
        if not title:
            if not pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py():
                continue
            title = f"(column {number})"
            unnamed.append(title)
        table[f"{title} (column {number})" if title in table else title] = column
    return Sheet(
        pa.table(table).to_pandas(),
        name,
        folder.absolute(),
        lines,
        unnamed=tuple(unnamed),
        repeated=tuple(title for title, count in counts.items() if title and count > 1),
    )
