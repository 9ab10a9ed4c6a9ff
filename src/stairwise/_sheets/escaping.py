"""The apostrophe that keeps a spreadsheet from running a cell of a CSV file, and its removal."""

from __future__ import annotations

import re

_STARTS_FORMULA = re.compile(r"'*\s*[=@+-]")
_HARMLESS = re.compile(r"[-+/() ]+|[-+]([0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?|inf)")


def _is_risky(text: str) -> bool:
    return bool(_STARTS_FORMULA.match(text)) and not _HARMLESS.fullmatch(text.lstrip("'"))


def guard(text: str) -> str:
    """Mark a would-be formula as text. Signs alone and numbers stay as they are.

    >>> guard("=1+1"), guard("++"), guard("-1.5")
    ("'=1+1", '++', '-1.5')
    """
    return "'" + text if _is_risky(text) else text


def unguard(text: str) -> str:
    """The inverse of `guard`."""
    return text[1:] if text.startswith("'") and _is_risky(text) else text
