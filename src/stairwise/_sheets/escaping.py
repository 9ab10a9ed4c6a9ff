"""Escaping CSV cells with an apostrophe, so that a spreadsheet does not run them as formulas."""

from __future__ import annotations

import re
from collections.abc import Callable

import pandas as pd

_STARTS_FORMULA = re.compile(r"'*\s*[=@+-]")
_SIGNS_OR_NUMBER = re.compile(r"[-+/() ]+|[-+]([0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?|inf)")


def _needs_escape(text: str) -> bool:
    return bool(_STARTS_FORMULA.match(text)) and not _SIGNS_OR_NUMBER.fullmatch(text.lstrip("'"))


def guard(text: str) -> str:
    """Escape a text that looks like a formula. Numbers and grades such as ++ are unchanged.

    >>> guard("=1+1"), guard("++"), guard("-1.5")
    ("'=1+1", '++', '-1.5')
    """
    return "'" + text if _needs_escape(text) else text


def unguard(text: str) -> str:
    """Undo `guard`."""
    return text[1:] if text.startswith("'") and _needs_escape(text) else text


def map_texts(frame: pd.DataFrame, change: Callable[[str], str], start: str) -> pd.DataFrame:
    """Apply `change` to the column names, and to the texts of columns that may need it.

    For speed, a column is skipped unless one of its cells matches the pattern `start`.
    """

    def convert(value: object) -> object:
        return change(value) if isinstance(value, str) else value

    changed = frame.copy()
    for name, cells in frame.items():
        if cells.dtype.kind in "OU" and cells.astype(str).str.match(start).any():
            changed[name] = cells.astype(object).map(convert)
    return changed.rename(columns=convert)
