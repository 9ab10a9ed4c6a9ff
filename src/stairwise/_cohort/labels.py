"""The columns that describe a row: its labels, its group and its side of the split."""

from __future__ import annotations

import logging
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from stairwise._errors import Problems, StairwiseError, unknown
from stairwise._ordinal.scale import MISSING, NO_LABEL, Scale, whole_number
from stairwise._sheets.codes import code_advice, likely_codes, without_codes
from stairwise._sheets.sheet import Sheet
from stairwise._spelling import fold, quote

log = logging.getLogger("stairwise")

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "dev", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MISTAKES_SHOWN = 3


def read_labels(
    sheet: Sheet,
    targets: Sequence[str],
    levels: Sequence[str] | Mapping[str, Sequence[str]] | None,
    problems: Problems,
    missing: Sequence[str] = (),
) -> tuple[dict[str, Scale], np.ndarray]:
    """Read each target's scale, by its column's name, and the ranks, shaped (rows, targets)."""
    columns = [sheet.column(target) for target in targets]
    if len(set(columns)) < len(columns):
        raise StairwiseError(f"The targets {', '.join(targets)} name one column twice.")
    declared: dict[str, Sequence[str]] = {}
    if isinstance(levels, Mapping):
        for name, names in levels.items():
            if sheet.column(name) not in columns:
                raise StairwiseError(f"The levels: {unknown('target', name, columns)}")
            declared[sheet.column(name)] = names
    elif levels is not None:
        declared = dict.fromkeys(columns, levels)
    scales, unknown_scales = {}, Problems()
    for column in columns:
        sheet = without_codes(sheet, [column], missing, levels=declared.get(column, ()))
        if (order := declared.get(column, sheet.orders.get(column))) is not None:
            scales[column] = Scale(tuple(order))
        elif scale := _infer(sheet, column, unknown_scales):
            scales[column] = scale
    unknown_scales.raise_any()
    ranks = [_read_ranks(sheet, column, scale, problems) for column, scale in scales.items()]
    return scales, np.stack(ranks, axis=1)


def code_warnings(sheet: Sheet, columns: Sequence[str], missing: Sequence[str]) -> list[str]:
    """Warn of labels that look like codes for "not known", other than those named as such."""
    warnings, named = [], set(map(whole_number, missing))
    for column in columns:
        numbers = set(map(whole_number, sheet.cells(column).unique())) - named - {None}
        if codes := likely_codes(np.array(list(numbers), dtype=float)):
            warnings.append(f"The grades in {column!r} include {code_advice(codes)}")
    return warnings


def _infer(sheet: Sheet, column: str, problems: Problems) -> Scale | None:
    codes, distinct = pd.factorize(sheet.cells(column))
    texts = distinct.tolist()
    try:
        return Scale.infer(texts)
    except StairwiseError as error:
        heading = "The scale is not clear:"
        problems.add(heading, f"{sheet.name}, column {column!r}: {error}")
        for position in _likely_mistakes(texts, np.bincount(codes)):
            place = sheet.where(int(np.argmax(codes == position)), column)
            problems.add(heading, f"See {place}: {quote(texts[position])}")
        return None


def _likely_mistakes(texts: list[str], counts: np.ndarray) -> list[int]:
    """Find the few values that keep a column of whole numbers from being a scale."""
    numbers = {i: whole_number(t) for i, t in enumerate(texts) if fold(t) not in NO_LABEL}
    whole = {position: number for position, number in numbers.items() if number is not None}
    if len(whole) < 2:
        return []
    if len(whole) < len(numbers):
        return [position for position in numbers if position not in whole][:_MISTAKES_SHOWN]
    usual = whole[max(whole, key=lambda position: counts[position])]
    return [max(whole, key=lambda position: abs(whole[position] - usual))]


def _read_ranks(sheet: Sheet, column: str, scale: Scale, problems: Problems) -> np.ndarray:
    codes, distinct = pd.factorize(sheet.cells(column))
    texts = distinct.tolist()
    ranks = [scale.rank(text) for text in texts]
    invalid = np.array([rank is None for rank in ranks])[codes]
    if sheet.is_listing:
        invalid |= (sheet.cells(column) == "").to_numpy()
    for row in np.flatnonzero(invalid).tolist():
        problems.add(
            f"Labels are not on the scale {scale}. Correct them, change --levels, or name a "
            "code for 'not known' with --missing:",
            f"{sheet.where(row, column)}: {quote(texts[codes[row]])}",
            row=row,
        )
    return np.array([MISSING if rank is None else rank for rank in ranks], dtype=np.int64)[codes]


def read_groups(sheet: Sheet, column: str | None, problems: Problems) -> np.ndarray:
    """Each row's group, as text. Without a column, every row is its own, named by its number."""
    if column is None:
        return np.array([str(row) for row in range(len(sheet))], dtype=object)
    column = sheet.column(column)
    codes, distinct = pd.factorize(sheet.cells(column))
    ids = [unicodedata.normalize("NFC", text) for text in distinct.tolist()]
    groups = np.array(ids, dtype=object)[codes]
    for row in np.flatnonzero(groups == "").tolist():
        problems.add(
            "Ids are empty. Every row needs one, also where cells are merged; fill them in:",
            sheet.where(row, column),
            row=row,
        )
    return groups


def read_split(sheet: Sheet, column: str, problems: Problems) -> np.ndarray:
    """Each row's side of the user's split: "train", "val", "test", or "" for a faulty cell."""
    codes, distinct = pd.factorize(sheet.cells(column))
    texts = distinct.tolist()
    sides = np.array([_SPLIT_NAMES.get(fold(text), "") for text in texts])[codes]
    for row in np.flatnonzero(sides == "").tolist():
        problems.add(
            "The --split column must say train, val or test. Correct these:",
            f"{sheet.where(row, column)}: {quote(texts[codes[row]])}",
            row=row,
        )
    return sides


def folder_sides(sides: np.ndarray) -> np.ndarray | None:
    """Find a test set among folders: `test`, else `val`. None means that one must be drawn."""
    if "test" in sides:
        return sides
    if "val" not in sides:
        return None
    log.info("There are no graded test images, so the validation folder is the test set.")
    return np.where(sides == "val", "test", sides)
