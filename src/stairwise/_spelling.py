"""Normalising text for comparison, and converting values to text."""

from __future__ import annotations

import datetime as dt
import unicodedata
from decimal import Decimal

import numpy as np

_LOOKALIKES = str.maketrans("\u2212\u2013\u2019", "--'", "\u200b\ufeff")
# Matched by name, so that this module does not import pandas.
_MISSING_TYPES = ("NoneType", "NAType", "NaTType")


def fold(text: str) -> str:
    """Normalise case, spaces and Unicode variants, so that two spellings can be compared.

    >>> fold(" Very  MILD ")
    'very mild'
    """
    return " ".join(unicodedata.normalize("NFKC", text).translate(_LOOKALIKES).casefold().split())


def spell(value: object) -> str:
    """Return a value as a spreadsheet shows it, or "" if it is missing.

    >>> spell(2.0), spell(2.5), spell(float("nan")), spell("None")
    ('2', '2.5', '', 'None')
    """
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float | np.floating | Decimal):
        if value != value:
            return ""
        return str(int(value)) if abs(float(value)) < 1e16 and value == int(value) else str(value)
    if type(value).__name__ in _MISSING_TYPES:
        return ""
    if isinstance(value, dt.datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def quote(text: str) -> str:
    """Quote a cell for a message, shortened to 80 characters."""
    return repr(text if len(text) <= 80 else text[:77] + "...")
