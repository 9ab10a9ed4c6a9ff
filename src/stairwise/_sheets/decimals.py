"""Parsing numbers written with a decimal point or a decimal comma, without guessing which."""

from __future__ import annotations

import numpy as np
import pandas as pd

from stairwise._errors import StairwiseError
from stairwise._ordinal.scale import NO_LABEL
from stairwise._sheets.sheet import Sheet

NO_NUMBER = NO_LABEL | {"?", "-", "--", "."}

# Full-width characters, and typographic minus signs, apostrophes and spaces. Unicode's own
# normalisation is not used, because it would turn 10² into 102.
_TO_ASCII = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | dict(zip("\u2212\u2013\u2019\u00a0\u2009\u202f", "--'   ", strict=True))
)


def parse_numbers(sheet: Sheet, column: str, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's numbers, NaN where there is none, and a mask of cells with other text.

    Every cell is parsed with each decimal mark. Where the results differ, as for 1,234, the mark
    is `decimal`, or is inferred from the sheet. If neither says which, the column is refused.
    """
    column = sheet.column(column)
    codes, distinct = pd.factorize(sheet.cells(column))
    texts = pd.Series([t if t.isascii() else t.translate(_TO_ASCII) for t in distinct.tolist()])
    point, comma = _parse(texts, ".")[codes], _parse(texts, ",")[codes]
    values = np.where(np.isnan(point), comma, point)
    ambiguous = np.abs(point - comma) > 0
    if sheet.stored is not None and ambiguous.any():
        # A cell that is stored as a number was turned into text by us, with a decimal point.
        ambiguous[ambiguous] = [isinstance(c, str) for c in sheet.stored[column][ambiguous]]
    if ambiguous.any():
        # A mark is in use if some cell can only be read with it.
        readable = {
            ".": np.isnan(comma) & ~np.isnan(point),
            ",": np.isnan(point) & ~np.isnan(comma),
        }
        marks = [mark for mark, cells in readable.items() if cells.any()]
        has_commas = "," in marks or bool((ambiguous & (np.abs(comma) < np.abs(point))).any())
        mark = _decimal_mark(sheet, decimal, marks, has_commas)
        if mark is None:
            row = int(np.argmax(ambiguous))
            raise StairwiseError(
                f"{sheet.where(row, column)}: {texts[codes[row]]!r} may be {point[row]:g} or "
                f"{comma[row]:g}. Name the decimal mark with --decimal . or --decimal ,"
            )
        values = np.where(ambiguous & (mark == ","), comma, values)
    is_missing = texts.str.lower().isin(NO_NUMBER).to_numpy()[codes]
    return values, np.isnan(values) & ~is_missing


def _parse(texts: pd.Series, mark: str) -> np.ndarray:
    """Parse texts with one decimal mark. What is not a finite number gives NaN."""
    separators = ", '" if mark == "." else ". '"
    plain = rf"([0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)([eE][+-]?[0-9]+)?"
    thousands = "|".join(rf"([{separator}][0-9]{{3}})+" for separator in separators)
    grouped = rf"[1-9][0-9]{{0,2}}({thousands})([{mark}][0-9]*)?"
    numbers = texts.where(texts.str.fullmatch(rf"[+-]?({plain}|{grouped})"), "nan")
    digits = numbers.str.replace(f"[{separators}]", "", regex=True).str.replace(",", ".")
    values = digits.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)


def _decimal_mark(
    sheet: Sheet, given: str | None, marks: list[str], has_commas: bool
) -> str | None:
    """Choose the mark for a column's ambiguous cells. `marks` are those of its other cells."""
    if sheet.delimiter is None and not has_commas:
        return "."
    if chosen := given or (marks[0] if len(marks) == 1 else sheet.remembered.decimal):
        return chosen
    if marks or sheet.delimiter is None:
        return None
    if sheet.delimiter == "," and not has_commas:
        return "."
    # Look in the other columns for numbers such as 2.5 or 0.125, which have no thousands.
    cells = pd.Series(sheet.frame.head(1000).to_numpy().ravel()).str.strip()
    pattern = r"^[+-]?(?:[0-9]+([.,])(?:[0-9]{1,2}|[0-9]{4,})|0([.,])[0-9]+)$"
    marks = cells.str.extract(pattern).melt()["value"].dropna().unique().tolist()
    return marks[0] if len(marks) == 1 else None
