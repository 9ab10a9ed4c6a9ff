"""Times as numbers or as dates in the usual spellings, with no guess between day and month."""

from __future__ import annotations

import datetime as dt
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from stairwise._errors import Problems, StairwiseError
from stairwise._options import SheetOptions
from stairwise._sheets.decimals import NO_NUMBER, parse_numbers
from stairwise._sheets.sheet import Sheet
from stairwise._spelling import fold, quote

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_CLOCK = (
    r"(?:(?:t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>am|pm)? ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_SPELLINGS = [
    re.compile(date + _CLOCK)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>(?:19|2[0-2])\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<next>\d\d?)(?P=mark) ?" + _YEAR,
        r"(?P<day>\d\d?)\.?[- ]?(?P<month>[a-z]{3,9})\.?,?[- ]?" + _YEAR,
        r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? " + _YEAR,
    )
]
_EPOCH = dt.datetime(1970, 1, 1)


class _Reading(NamedTuple):
    """Hours since 1970 if the day comes first and if the month does; NaN where impossible."""

    dmy: float
    mdy: float
    zoned: bool = False


def parse_times(
    sheet: Sheet, column: str, options: SheetOptions, problems: Problems
) -> tuple[np.ndarray, bool]:
    """A column's times, and whether they are timestamps.

    Numbers stay as they are, and timestamps become hours since 1970. A cell that is empty or
    unreadable gives NaN and is noted as a problem of its row.
    """
    column = sheet.column(column)
    cells = sheet.cells(column)
    codes, distinct = pd.factorize(cells)
    texts = distinct.tolist()
    probe = [text for text in texts[:200] if text.lower() not in NO_NUMBER]
    is_timestamp = 2 * sum(not np.isnan(_read(text)[:2]).all() for text in probe) > len(probe)
    if is_timestamp:
        readings = np.array([_read(text) for text in texts])[codes]
        times = _settle(readings, sheet, column, options.date_order)
    else:
        times = parse_numbers(sheet, column, options.decimal)[0]
    expected = "dates such as 2024-03-31 or 2024-03-31 14:05"
    for row in np.flatnonzero(np.isnan(times)).tolist():
        problems.add(
            f"Times are missing or unreadable. Write all as numbers, or all as {expected}:",
            f"{sheet.where(row, column)}: {quote(texts[codes[row]])}",
            row=row,
        )
    return times, is_timestamp


def parse_moment(text: str, is_timestamp: bool, options: SheetOptions) -> float:
    """The time given as --test-from, on the same axis as its column."""
    if not is_timestamp:
        if re.fullmatch(r"[+-]?\d+([.,]\d+)?", text.strip()):
            return float(text.replace(",", "."))
        raise StairwiseError(
            f"--test-from {text}: the --time column holds plain numbers. Give a number, "
            "or format that column as dates and save the sheet again."
        )
    reading = _read(text)
    orders = [options.date_order] if options.date_order else ["dmy", "mdy"]
    moments = {getattr(reading, order) for order in orders}
    possible = [moment for moment in moments if not np.isnan(moment)]
    if len(possible) != 1:
        raise StairwiseError(f"--test-from {text} is not one clear date. Write it as 2024-03-31.")
    return float(possible[0])


def _settle(readings: np.ndarray, sheet: Sheet, column: str, order: str | None) -> np.ndarray:
    """Choose one order of day and month for a whole column."""
    dmy, mdy, zoned = readings.T

    def example(mask: np.ndarray) -> str:
        row = int(np.argmax(mask))
        return f"{sheet.where(row, column)}: {quote(sheet.cells(column).iloc[row])}"

    is_dmy, is_mdy = ~np.isnan(dmy), ~np.isnan(mdy)
    local = (is_dmy | is_mdy) & (zoned == 0)
    if local.any() and zoned.any():
        raise StairwiseError(
            f"{example(zoned > 0)} has a time zone, but {example(local)} has none. "
            "Give all times one, or none."
        )
    if order:
        return dmy if order == "dmy" else mdy
    only_dmy, only_mdy = is_dmy & ~is_mdy, is_mdy & ~is_dmy
    if only_dmy.any() and only_mdy.any():
        raise StairwiseError(
            f"{example(only_dmy)} has the day first, but {example(only_mdy)} the month. "
            "Write all dates in one way, best as 2024-03-31."
        )
    two_ways = is_dmy & is_mdy & (dmy != mdy)
    if two_ways.any() and not only_dmy.any() and not only_mdy.any():
        raise StairwiseError(
            f"{example(two_ways)} can be read with the day or the month first. "
            "Say which with --date-order dmy or --date-order mdy."
        )
    return mdy if only_mdy.any() else dmy


def _read(text: str) -> _Reading:
    folded = fold(text)
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(folded):
            parts = match.groupdict()
            break
    else:
        return _Reading(np.nan, np.nan)
    zoned = bool(parts["zone"])
    if "first" in parts:
        first, following = int(parts["first"]), int(parts["next"])
        return _Reading(_hours(parts, following, first), _hours(parts, first, following), zoned)
    month = parts["month"]
    named = (number for number, name in enumerate(_MONTHS, 1) if name.startswith(month))
    hours = _hours(parts, int(month) if month.isdigit() else next(named, 0), int(parts["day"]))
    return _Reading(hours, hours, zoned)


def _hours(parts: dict[str, str], month: int, day: int) -> float:
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    try:
        moment = dt.datetime(year, month, day, hour, int(parts["minute"] or 0))
    except ValueError:
        return np.nan
    seconds = (moment - _EPOCH).total_seconds() + float((parts["second"] or "0").replace(",", "."))
    zone = (parts["zone"] or "z").replace(":", "")
    if zone[0] in "+-":
        seconds -= int(zone[0] + "1") * (int(zone[1:3]) * 3600 + int(zone[3:] or 0) * 60)
    return seconds / 3600
