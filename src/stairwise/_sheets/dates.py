"""Parsing times that are numbers or dates, without guessing the order of day and month."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from stairwise._errors import Problems, StairwiseError
from stairwise._options import SheetOptions
from stairwise._sheets.decimals import NO_NUMBER, parse_numbers
from stairwise._sheets.sheet import Sheet
from stairwise._spelling import fold, quote

_CLOCK = r"(?:t|,? )(\d\d?:\d\d[\d:.,]* ?(?:[ap]m)? ?(z|utc|gmt|[+-][\d:]+)?)$"
# Dates are rewritten as three fields with spaces between them, and then matched to these formats.
_REWRITES = {
    r"^((?:19|2[0-2])\d\d)(\d\d)(\d\d)$": r"\1 \2 \3",
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*": r" \1 ",
    r"[-/., ]+": " ",
    r"^ ([a-z])": r"\1",
}
_CLEAR_FORMATS = ["%Y %m %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y"]
_FORMATS = {
    "dmy": [*_CLEAR_FORMATS, "%d %m %Y", "%d %m %y"],
    "mdy": [*_CLEAR_FORMATS, "%m %d %Y", "%m %d %y"],
}
# "mixed" reads every clock time, but far more slowly than the formats before it.
_CLOCK_FORMATS = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%d %I:%M:%S%p", "mixed"]
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")


def parse_times(
    sheet: Sheet, column: str, options: SheetOptions, problems: Problems
) -> tuple[np.ndarray, bool]:
    """Return a column's times, and whether they are timestamps rather than plain numbers.

    Timestamps become hours since 1970. An empty or unreadable cell gives NaN, and is added to
    `problems`.
    """
    column = sheet.column(column)
    cells = sheet.cells(column)
    codes, distinct = pd.factorize(cells)
    sample = _parse([text for text in distinct[:200] if text.lower() not in NO_NUMBER])
    is_timestamp = bool(sample[["dmy", "mdy"]].notna().any(axis=1).mean() > 0.5)
    if is_timestamp:
        parsed = _parse(distinct.tolist()).iloc[codes]
        times = parsed[_date_order(parsed, sheet, column, options.date_order)].to_numpy(copy=True)
    else:
        times = parse_numbers(sheet, column, options.decimal)[0]
    for row in np.flatnonzero(np.isnan(times)).tolist():
        problems.add(
            "Times are missing or unreadable. Write all as numbers, or all as dates such as "
            "2024-03-31 or 2024-03-31 14:05:",
            f"{sheet.where(row, column)}: {quote(cells.iloc[row])}",
            row=row,
        )
    return times, is_timestamp


def parse_moment(text: str, is_timestamp: bool, options: SheetOptions) -> float:
    """Parse the value of --test-from, in the same unit as `parse_times` gives its column."""
    if not is_timestamp:
        if re.fullmatch(r"[+-]?\d+([.,]\d+)?", text.strip()):
            return float(text.replace(",", "."))
        raise StairwiseError(
            f"--test-from {text}: the --time column holds plain numbers. Give a number, "
            "or format that column as dates and save the sheet again."
        )
    orders = [options.date_order] if options.date_order else ["dmy", "mdy"]
    moments = _parse([text])[orders].iloc[0].dropna().unique()
    if len(moments) != 1:
        raise StairwiseError(f"--test-from {text} is not one clear date. Write it as 2024-03-31.")
    return float(moments[0])


def _date_order(parsed: pd.DataFrame, sheet: Sheet, column: str, given: str | None) -> str:
    """Choose one order of day and month for a whole column, or refuse the column."""

    def example(mask: pd.Series) -> str:
        row = int(mask.argmax())
        return f"{sheet.where(row, column)}: {quote(sheet.cells(column).iloc[row])}"

    is_dmy, is_mdy = parsed["dmy"].notna(), parsed["mdy"].notna()
    zoned, local = (is_dmy | is_mdy) & parsed["zoned"], (is_dmy | is_mdy) & ~parsed["zoned"]
    if local.any() and zoned.any():
        raise StairwiseError(
            f"{example(zoned)} has a time zone, but {example(local)} has none. "
            "Give all times one, or none."
        )
    if given:
        return given
    only_dmy, only_mdy = is_dmy & ~is_mdy, is_mdy & ~is_dmy
    if only_dmy.any() and only_mdy.any():
        raise StairwiseError(
            f"{example(only_dmy)} has the day first, but {example(only_mdy)} the month. "
            "Write all dates in one way, best as 2024-03-31."
        )
    if only_dmy.any() or only_mdy.any():
        return "dmy" if only_dmy.any() else "mdy"
    ambiguous = is_dmy & (parsed["dmy"] != parsed["mdy"])
    if ambiguous.any() and not sheet.remembered.date_order:
        raise StairwiseError(
            f"{example(ambiguous)} can be read with the day or the month first. "
            "Say which with --date-order dmy or --date-order mdy."
        )
    return sheet.remembered.date_order or "dmy"


def _parse(texts: list[str]) -> pd.DataFrame:
    """Parse texts both ways, into hours since 1970 in the columns `dmy` and `mdy`.

    The column `zoned` says which texts have a time zone. Dates must match an explicit format,
    because pandas would otherwise swap day and month to make them fit, or fill in a missing part.
    """
    folded = pd.Series(list(map(fold, texts)), dtype=str)
    parts = folded.str.extract(_CLOCK)
    # pandas refuses a redundant PM, as in 14:05 PM.
    clocks = parts[0].str.replace(r"^((?:1[3-9]|2\d):.*)pm", r"\1", regex=True).fillna("00:00")
    clocks = "1970-01-01 " + clocks.str.replace(" |utc|gmt", "", regex=True).str.replace(",", ".")
    clock_seconds = _seconds(clocks.str.upper(), _CLOCK_FORMATS)
    dates = folded.str.replace(_CLOCK, "", regex=True)
    for pattern, replacement in _REWRITES.items():
        dates = dates.str.replace(pattern, replacement, regex=True)
    hours = {order: (_seconds(dates, _FORMATS[order]) + clock_seconds) / 3600 for order in _FORMATS}
    return pd.DataFrame(hours).assign(zoned=parts[1].notna())


def _seconds(texts: pd.Series, formats: list[str]) -> np.ndarray:
    """Return seconds since 1970 by the first format that fits each text, or NaN."""
    codes, distinct = pd.factorize(texts)
    seconds = np.full(len(distinct), np.nan)
    for date_format in formats:
        left = np.isnan(seconds)
        moments = pd.to_datetime(distinct[left], format=date_format, errors="coerce", utc=True)
        seconds[left] = (moments - _EPOCH).total_seconds()
    return seconds[codes]
