"""Numbers as people write them, with either decimal mark and no silent guess between the two."""

from __future__ import annotations

import math
import re

import numpy as np
import pandas as pd

from stairwise._errors import StairwiseError
from stairwise._ordinal.scale import NO_LABEL
from stairwise._sheets.sheet import Sheet

NO_NUMBER = NO_LABEL | {"?", "-", "--", "."}

_PLAIN_CHARACTERS = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | dict(zip("\u2212\u2013\u2019\u00a0\u2009\u202f", "--'   ", strict=True))
)
_TWO_WAYS = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_GRAMMARS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?[0-9])([0-9]*|[1-9][0-9]{{0,2}}([{other} '][0-9]{{3}})+)"
        rf"([{mark}][0-9]*)?([eE][+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_SHOWS_MARK = r"[+-]?(?:[0-9]+M(?:[0-9]{1,2}|[0-9]{4,})|0M[0-9]+)"


def parse_numbers(sheet: Sheet, column: str, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    """A column's numbers, NaN where there is none, and a mask of the cells that hold other text.

    A cell such as 1,234 follows `decimal`, else the other numbers, and else is refused.
    """
    codes, distinct = pd.factorize(sheet.cells(column))
    texts = [text if text.isascii() else _plain(text) for text in distinct.tolist()]
    values = np.full(len(texts), np.nan)
    other = np.zeros(len(texts), dtype=bool)
    doubtful, marks = [], set()
    for position, text in enumerate(texts):
        if _TWO_WAYS.fullmatch(text):
            doubtful.append(position)
            continue
        point = _read(text, ".")
        value = _read(text, ",") if point is None else point
        if value is None:
            other[position] = text.lower() not in NO_NUMBER
            continue
        values[position] = value
        if "." in text or "," in text:
            marks.add("," if point is None else ".")
    if doubtful:
        mark = _decimal_mark(sheet, texts, doubtful, marks, decimal)
        if mark is None:
            text = texts[doubtful[0]]
            raise StairwiseError(
                f"{sheet.where(int(np.argmax(codes == doubtful[0])), sheet.column(column))}: "
                f"{text!r} may be {_read(text, '.'):g} or {_read(text, ','):g}. "
                "Name the decimal mark with --decimal . or --decimal ,"
            )
        values[doubtful] = [_read(texts[position], mark) for position in doubtful]
    return values[codes], other[codes]


def _plain(text: str) -> str:
    return text.translate(_PLAIN_CHARACTERS)


def _read(text: str, mark: str) -> float | None:
    if not _GRAMMARS[mark].fullmatch(text):
        return None
    digits = text.replace("," if mark == "." else ".", "").replace(" ", "").replace("'", "")
    value = float(digits.replace(",", "."))
    return value if math.isfinite(value) else None


def _decimal_mark(
    sheet: Sheet, texts: list[str], doubtful: list[int], marks: set[str], given: str | None
) -> str | None:
    """The decimal mark of a column's doubtful cells, where `marks` are those of its clear ones."""
    has_commas = "," in marks or any("," in texts[position] for position in doubtful)
    if sheet.delimiter is None and not has_commas:
        return "."  # These were stored as numbers, and got their point from us.
    if given:
        return given
    if marks:
        # A stored 1.234 beside a typed 1,5 is no thousand.
        mixed = sheet.delimiter is None and any("." in texts[position] for position in doubtful)
        return next(iter(marks)) if len(marks) == 1 and not (mixed and "," in marks) else None
    if sheet.delimiter is None:
        return None
    if sheet.delimiter == "," and not has_commas:
        return "."
    top = sheet.frame.head(1000)
    shown = [
        mark
        for mark in ".,"
        if any(
            cells.str.strip().str.fullmatch(_SHOWS_MARK.replace("M", f"[{mark}]")).any()
            for _, cells in top.items()
        )
    ]
    return shown[0] if len(shown) == 1 else None
