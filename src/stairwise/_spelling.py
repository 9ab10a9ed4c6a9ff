"""When two spellings mean the same, and how a typed value is spelled as text."""

from __future__ import annotations

import datetime as dt
import unicodedata
from decimal import Decimal

import numpy as np

_LOOKALIKES = str.maketrans("\u2212\u2013\u2019", "--'", "\u200b\ufeff")
_NO_VALUE_TYPES = ("NoneType", "NAType", "NaTType")


def fold(text: str) -> str:
    """The text without its case, stray spaces and typographic variants.

    >>> fold(" Very  MILD ")
    'very mild'
    """
    return " ".join(unicodedata.normalize("NFKC", text).translate(_LOOKALIKES).casefold().split())


def spell(value: object) -> str:
    """A value as a spreadsheet shows it, and "" for none.

    >>> spell(2.0), spell(2.5), spell(float("nan")), spell("None")
    ('2', '2.5', '', 'None')
    """
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float | np.floating | Decimal):
        if value != value:
            return ""
        return str(int(value)) if abs(float(value)) < 1e16 and value == int(value) else str(value)
    if type(value).__name__ in _NO_VALUE_TYPES:
        return ""
    if isinstance(value, dt.datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def quote(text: str) -> str:
    """A cell's content, short enough for a message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")
