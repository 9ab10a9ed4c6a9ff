"""Print the grades of a few cases, for `predict` without --out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from textwrap import shorten

import pandas as pd

from stairwise._cli.terminal import say, show
from stairwise._model.grades import ERROR_COLUMN, UNFAMILIAR_COLUMN

SHOWN_ROWS = 20
NAME_CHARACTERS = 50
CAUTIONS = {ERROR_COLUMN: "Not graded", UNFAMILIAR_COLUMN: "Unlike the training cases"}


def print_grades(graded: pd.DataFrame, levels: Mapping[str, Sequence[str]]) -> None:
    """Print a sentence per target for one case, and a table for several."""
    cases = [case for _, case in graded.head(SHOWN_ROWS).iterrows()]
    if len(cases) == 1:
        for target in levels:
            if pd.notna(cases[0][f"{target}_predicted"]):
                say(f"{target}: {_describe(cases[0], target)}")
    else:
        rows = [
            [number, _name(case), *(_describe(case, target) for target in levels)]
            for number, case in enumerate(cases, 1)
        ]
        header = ["", str(graded.columns[0]), *levels]
        show(header, rows, words=len(header))
    for number, case in enumerate(cases, 1):
        for column, title in CAUTIONS.items():
            if isinstance(reason := case.get(column), str) and reason:
                say(f"{title}: {reason}" if len(cases) == 1 else f"{number}. {title}: {reason}")
    if len(graded) > SHOWN_ROWS:
        say(f"These are the first {SHOWN_ROWS} of {len(graded):,} rows. --out FILE writes all.")


def _name(case: pd.Series) -> str:
    cell = str(case.iloc[0])
    return (
        shorten(cell, NAME_CHARACTERS, placeholder=" …") if " " in cell[:NAME_CHARACTERS] else cell
    )


def _describe(case: pd.Series, target: str) -> str:
    level, low, high = (case[f"{target}_{ending}"] for ending in ("predicted", "low", "high"))
    if pd.isna(level):
        return "–"
    details = [f"probability {case[f'{target}_p_{level}']:.0%}"]
    if low != high:
        details.append(f"plausible from {low} to {high}")
    if case.get(f"{target}_flag") is True:
        details.append("flagged")
    return f"{level}  ({', '.join(details)})"
