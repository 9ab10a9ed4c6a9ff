"""Reading the cells of a workbook as a spreadsheet shows them.

openpyxl reads .xlsx, because it alone reports number formats and formulas. calamine reads the
other formats, and the .xlsx files that openpyxl cannot, such as Excel's Strict Open XML.
"""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stairwise._errors import StairwiseError, advice, unknown
from stairwise._sheets.formats import check_size, find_header, reading_as
from stairwise._sheets.merged_cells import Cell, in_ods
from stairwise._spelling import fold, spell

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet
    from python_calamine import CalamineSheet, CalamineWorkbook

XML_SUFFIXES = (".xlsx", ".xlsm")
SUFFIXES = (*XML_SUFFIXES, ".xls", ".xlsb", ".ods")

# When it streams a worksheet, openpyxl reports neither merged cells nor which values come from
# formulas. These patterns find both in the XML, far faster than loading the worksheet again.
_MERGED = re.compile(rb'<mergeCell ref="(\w+):(\w+)"')
_FORMULA = re.compile(rb'<c\b([^>]* r="(\w+)"[^>]*)>\s*<f\b[^<]*(?:</f>\s*)?(?:<v>([^<]*))?')
# Excel escapes control characters, as in _x000D_. Digits alone may be a name: tile_x0010_y0020.
_ESCAPED = re.compile("_x(00[01][A-F])_")


class ExcelWorksheet:
    """A worksheet of an .xlsx file."""

    def __init__(self, worksheet: ReadOnlyWorksheet, reader: ExcelReader) -> None:
        self._worksheet, self._reader = worksheet, reader
        self.is_visible = worksheet.sheet_state == "visible"

    def rows(self, width: int | None = None) -> Iterator[list[object]]:
        """Yield the values of each row, in the first `width` columns."""
        # Some programs save a wrong size for the worksheet, which would cut off rows.
        self._worksheet.reset_dimensions()
        for cells in self._worksheet.iter_rows(max_col=width):
            yield [_cell_value(cell) for cell in cells]

    def merged_ranges(self) -> list[tuple[Cell, Cell]]:
        """Return the first and last cell of each merged range."""
        return [(_locate(first), _locate(last)) for first, last in _MERGED.findall(self._xml)]

    def uncalculated_formulas(self) -> list[Cell]:
        """Return the formulas that no spreadsheet has calculated, as when a script wrote them."""
        formulas = _FORMULA.findall(self._xml)
        # XlsxWriter saves 0 for every formula, and asks the spreadsheet to calculate on opening.
        book = self._reader.archive.read(self._reader.parser.workbook_part_name)
        is_stale = b'fullCalcOnLoad="1"' in book
        all_zero = is_stale and all(value == b"0" for _, _, value in formulas)
        return [
            _locate(address)
            for attributes, address, value in formulas
            if all_zero or not (value or b't="str"' in attributes)
        ]

    @cached_property
    def _xml(self) -> bytes:
        parts = {sheet.name: part.target for sheet, part in self._reader.parser.find_sheets()}
        xml = self._reader.archive.read(parts[self._worksheet.title])
        return re.sub(rb"<(/?)\w+:", rb"<\1", xml)  # Drop namespace prefixes.


class CalamineWorksheet:
    """A worksheet that calamine reads, with the methods of `ExcelWorksheet`.

    `ods` is the archive of an OpenDocument file, whose merged cells calamine does not give.
    """

    def __init__(
        self, book: CalamineWorkbook, ods: zipfile.ZipFile | None, title: str, is_visible: bool
    ) -> None:
        self._book, self._ods, self._title, self.is_visible = book, ods, title, is_visible

    def rows(self, width: int | None = None) -> Iterator[list[object]]:
        from python_calamine import CellError

        for row in self._worksheet.to_python(skip_empty_area=False, preserve_errors=True):
            values = (each.value if isinstance(each, CellError) else each for each in row[:width])
            yield [None if value == "" else value for value in values]

    def merged_ranges(self) -> list[tuple[Cell, Cell]]:
        if self._ods:
            return in_ods(self._ods, self._title)
        ranges = self._worksheet.merged_cell_ranges
        return [((top + 1, left), (bottom + 1, right)) for (top, left), (bottom, right) in ranges]

    def uncalculated_formulas(self) -> list[Cell]:
        return []  # calamine does not say which cells are formulas.

    @cached_property
    def _worksheet(self) -> CalamineSheet:
        return self._book.get_sheet_by_name(self._title, load_merged_cells=not self._ods)


Worksheet = ExcelWorksheet | CalamineWorksheet


@contextmanager
def open_workbook(path: Path, *, values_only: bool) -> Iterator[dict[str, Worksheet]]:
    """Open a workbook, and give its worksheets by title. `values_only` chooses calamine."""
    from openpyxl.reader.excel import ExcelReader
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with reading_as(path, "a workbook"), warnings.catch_warnings(), path.open("rb") as file:
        # openpyxl warns of styles and validation rules, which do not affect the values.
        warnings.filterwarnings("ignore", module="openpyxl")
        archive = zipfile.ZipFile(file) if zipfile.is_zipfile(file) else None
        if archive:
            check_size(path, sum(part.file_size for part in archive.infolist()))
        if values_only:
            ods = archive if archive and "content.xml" in archive.namelist() else None
            file.seek(0)
            other, visible = CalamineWorkbook.from_filelike(file), SheetVisibleEnum.Visible
            yield {
                sheet.name: CalamineWorksheet(other, ods, sheet.name, sheet.visible == visible)
                for sheet in other.sheets_metadata
            }
        else:
            reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
            reader.read()
            if not reader.wb.worksheets:
                raise ValueError("no worksheet was found")
            yield {sheet.title: ExcelWorksheet(sheet, reader) for sheet in reader.wb.worksheets}


def choose_worksheet(
    worksheets: dict[str, Worksheet], name: str, named: Sequence[str], given: str | None
) -> str:
    """Return the title of the given worksheet, or of the only one with the named columns."""
    if given is not None:
        for title in worksheets:
            if fold(title) == fold(given):
                return title
        raise StairwiseError(f"{name}: {unknown('worksheet', given, worksheets)}")
    visible = [title for title, sheet in worksheets.items() if sheet.is_visible]
    fitting = [t for t in visible if find_header(worksheets[t].rows(), named).is_complete]
    candidates = fitting or visible
    if len(candidates) != 1:
        raise StairwiseError(
            f"{name}: {'several' if fitting else 'none'} of its worksheets hold the columns "
            f"{', '.join(named) or 'needed'}. "
            + advice(
                f"Choose with --worksheet: {', '.join(candidates)}.",
                "Save the one to grade as a file of its own.",
            )
        )
    return candidates[0]


def fill_merged(table: pd.DataFrame, ranges: list[tuple[Cell, Cell]]) -> pd.DataFrame:
    """Repeat the value of each merged cell in all its rows. `table` is indexed by row number."""
    sources = {left: np.arange(len(table)) for (_, left), _ in ranges if left in table}
    for (top, left), (bottom, _) in ranges:
        if left in table and top in table.index:
            start, stop = table.index.slice_locs(top, bottom)
            sources[left][start:stop] = start
    filled = table.copy()
    for column, rows in sources.items():
        filled[column] = table[column].iloc[rows].set_axis(table.index)
    return filled


def _locate(address: bytes) -> Cell:
    from openpyxl.utils import coordinate_to_tuple

    row, column = coordinate_to_tuple(address.decode())
    return row, column - 1


def _cell_value(cell: ReadOnlyCell) -> object:
    if isinstance(cell.value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), cell.value)
    # An id shown as 007 is often the number 7 in the format 000.
    is_whole = cell.data_type == "n" and spell(cell.value).isdigit()
    if is_whole and re.fullmatch("00+", cell.number_format):
        return spell(cell.value).zfill(len(cell.number_format))
    return cell.value
