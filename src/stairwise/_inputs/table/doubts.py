"""Doubts about whole rows of a table."""

from __future__ import annotations

import numpy as np

_NOTABLE_SHARE = 0.01
_RARE_VALUE = 0.05


def row_warnings(codes: np.ndarray, groups: np.ndarray) -> list[str]:
    """Warn of empty and of copied rows. `codes` numbers each column's values, -1 if missing."""
    warnings, rows = [], len(codes)
    if empty := int((codes < 0).all(axis=1).sum()):
        warnings.append(f"{empty:,} of {rows:,} rows have no input at all. They all get one grade.")
    if (copies := _count_copies(codes, groups)) > _NOTABLE_SHARE * rows:
        warnings.append(
            f"{copies:,} of {rows:,} rows repeat another group's row in every feature, which is "
            "too exact to be chance. Copies on both sides of a split are a leak, and make the "
            "scores too high: drop them, or put them in one --group."
        )
    return warnings


def _count_copies(codes: np.ndarray, groups: np.ndarray) -> int:
    """Count the rows that equal an earlier row of another group, and are unlikely to by chance."""
    log_twins = np.full(len(codes), np.log(len(codes)))
    rare_values = np.zeros(len(codes), dtype=np.int64)
    for column in codes.T:
        shares = np.bincount(column + 1)[column + 1] / len(codes)
        log_twins += np.log(shares)
        rare_values += shares <= _RARE_VALUE
    # The expected number of twins assumes independent columns. Coarse columns that move together,
    # as a questionnaire's do, give more twins than that, so a row must also hold rare values.
    is_distinctive = (log_twins < np.log(_NOTABLE_SHARE / 2)) & (rare_values >= 2)
    codes, groups = codes[is_distinctive], groups[is_distinctive]
    _, first, row_codes = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    return int((groups != groups[first[row_codes]]).sum())
