"""Labels that name a range of levels, such as 1-2, 1/2 or >=2."""

from __future__ import annotations

import re
from collections.abc import Iterator

from stairwise._ordinal.scale import MISSING, Scale, whole_number
from stairwise._spelling import fold

_BOUND = re.compile(r"(>=|≥|<=|≤|>|<)(.+)")
_JOINER = re.compile(r"-|/| to | or ")
_MONTH = r"(jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{4}}-\d\d-\d\d( .*)?|\d\d?[./-]\d\d?[./-]\d{{2,4}}"
    rf"|\d\d?[-. ]+{_MONTH}([- ]\d{{2,4}})?|{_MONTH}[- ]\d\d?"
)


def rank_range(scale: Scale, text: str) -> tuple[int, int] | None:
    """Return the lowest and highest rank that a label allows, or None if it is invalid.

    A level is never read as a range. A missing label, or one that allows all levels, gives -1.

    >>> scale = Scale.of("0,1,2,3,4")
    >>> [rank_range(scale, text) for text in ("2", "1-2", "2/1", ">=2", "<2", "", "2/4")]
    [(2, 2), (1, 2), (1, 2), (2, 4), (0, 1), (-1, -1), None]
    """
    if (rank := scale.rank(text)) is not None:
        return rank, rank
    found = set(_possible_ranges(scale, fold(text)))
    if len(found) != 1:
        return None
    (ends,) = found
    return (MISSING, MISSING) if ends == (0, len(scale) - 1) else ends


def _possible_ranges(scale: Scale, text: str) -> Iterator[tuple[int, int]]:
    def rank_of(part: str) -> int:
        rank = scale.rank(part)
        return MISSING if rank is None else rank

    top = len(scale) - 1
    if (bound := _BOUND.fullmatch(text)) and (rank := rank_of(bound[2])) >= 0:
        step = int(bound[1] in "><")
        low, high = (rank + step, top) if bound[1][0] in ">≥" else (0, rank - step)
        if low <= high:
            yield low, high
    for joiner in _JOINER.finditer(text):
        low, high = sorted([rank_of(text[: joiner.start()]), rank_of(text[joiner.end() :])])
        # "2/4" may mean two out of four, and "1 or 3" leaves out the level between.
        is_range = high - low <= 1 or joiner[0] in ("-", " to ")
        if low >= 0 and is_range:
            yield low, high


def numbers_in_range(text: str) -> list[str]:
    """Return the whole numbers that a range names, or nothing if the text is no such range.

    >>> numbers_in_range("1-2"), numbers_in_range(">= 3"), numbers_in_range("-1")
    (['1', '2'], ['3'], [])
    """
    text = fold(text)
    candidates = [[text[: each.start()], text[each.end() :]] for each in _JOINER.finditer(text)]
    if bound := _BOUND.fullmatch(text):
        candidates.append([bound[2]])
    for ends in candidates:
        if all(whole_number(end) is not None for end in ends):
            return [end.strip() for end in ends]
    return []


def looks_like_date(text: str) -> bool:
    """Tell whether a label is what Excel makes of a range such as 1-2.

    >>> [looks_like_date(text) for text in ("2026-01-02", "2-Jan", "01. Feb", "1/2/2026", "1/2")]
    [True, True, True, True, False]
    """
    return bool(_DATE.fullmatch(fold(text)))
