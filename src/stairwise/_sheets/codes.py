"""Codes such as -1 and 999, which stand for "not known" in a column of grades or numbers."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from stairwise._ordinal.scale import normalise
from stairwise._sheets.sheet import Sheet

log = logging.getLogger("stairwise")

_LOW_CODES = (-1, -9, -99, -999, -9999)
_HIGH_CODES = (9, 88, 98, 99, 888, 999, 9999)


def without_codes(
    sheet: Sheet, columns: Iterable[str], codes: Sequence[str], *, levels: Sequence[str] = ()
) -> Sheet:
    """Empty the cells of these columns that hold a code, unless it is one of the `levels`.

    The codes that a model was trained with apply as well.
    """
    unknown = {*map(normalise, (*codes, *sheet.remembered.missing))} - {*map(normalise, levels)}
    if not unknown:
        return sheet
    frame, orders = sheet.frame.copy(deep=False), dict(sheet.orders)
    for column in map(sheet.column, columns):
        cells = frame[column]
        is_code = cells.isin([text for text in cells.unique() if normalise(text) in unknown])
        frame[column] = cells.mask(is_code, "")
        if column in orders:
            orders[column] = tuple(n for n in orders[column] if normalise(n) not in unknown)
        if is_code.any():
            log.info("Cells of %r that --missing marks as not known: %d.", column, is_code.sum())
    return replace(sheet, frame=frame, orders=orders)


def likely_codes(numbers: np.ndarray, *, fewest_rows: int = 1) -> list[int]:
    """Find the customary codes that lie apart from all other numbers.

    >>> likely_codes(np.array([-1, 0, 1, 2, 99])), likely_codes(np.array([-1, 0, 1]))
    ([-1, 99], [])
    """
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(distinct) < 3:
        return []
    lowest, highest = distinct[0], distinct[-1]
    # A scale such as -1, 0, 1 is symmetric, and its -1 is a real value.
    is_low_apart = distinct[1] >= 0 and highest > 1 if lowest == -1 else distinct[1] > lowest / 2
    codes = []
    if lowest in _LOW_CODES and is_low_apart and counts[0] >= fewest_rows:
        codes.append(int(lowest))
    if highest in _HIGH_CODES and distinct[-2] < 0.6 * highest and counts[-1] >= fewest_rows:
        codes.append(int(highest))
    return codes


def code_advice(codes: Sequence[int]) -> str:
    """Finish a warning whose subject holds these likely codes."""
    return (
        f"{' and '.join(map(str, codes))}, apart from the other values. If that means "
        f"'not known', give --missing={','.join(map(str, codes))}"
    )
