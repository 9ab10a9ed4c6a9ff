"""What `score` prints: every figure of one comparison, and the main figures of several."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from stairwise._cli.terminal import figure, say, show

if TYPE_CHECKING:
    import pandas as pd

NAMES = ("truth", "pred", "by", "subgroup")
MAIN_METRICS = ["kappa-quadratic", "accuracy"]
LEVEL_METRICS = ["sensitivity", "specificity"]
READER_METRICS = ["fleiss-kappa", "gwet-ac2", "krippendorff-alpha"]


def print_scores(table: pd.DataFrame) -> None:
    from stairwise._cohort.subgroups import EVERYONE

    names = [name for name in NAMES if name in table]
    if "truth" not in names:
        _print_every_figure(table[table["subgroup"] == EVERYONE] if names else table)
    if not names:
        return
    parts = table["metric"].str.partition(":")
    table = table.assign(metric=parts[0], level=parts[2])
    _print_side_by_side(table, [*names, "cases", "groups"], MAIN_METRICS)
    _print_side_by_side(table, [name for name in names if name in NAMES[2:]], READER_METRICS)
    # Only a grader's own proportions have counts, so this leaves out the differences.
    counted = table[table["denominator"].notna()].rename(columns={"level": "at least"})
    _print_side_by_side(counted, [*names, "at least"], LEVEL_METRICS)
    say("In brackets, 95% intervals. --out FILE writes these and all other figures.")


def _print_every_figure(table: pd.DataFrame) -> None:
    rows = [
        [line["metric"], figure(line["value"]), _end(line["low"]), _end(line["high"]), _count(line)]
        for line in _lines(table)
    ]
    show(["metric", "value", "low", "high", "n/N"], rows, words=1)
    say("\nA name such as sensitivity:2 is for 'at least level 2'; recall:2 is for that level.\n")


def _print_side_by_side(table: pd.DataFrame, keys: list[str], metrics: list[str]) -> None:
    """Print a line for each value of `keys`, with a column for each metric."""
    cells: dict[tuple[object, ...], dict[str, str]] = {}
    for line in _lines(table[table["metric"].isin(metrics)]):
        interval = f"({figure(line['low'])} to {figure(line['high'])})"
        parts = [figure(line["value"]), "" if math.isnan(line["low"]) else interval]
        if line["metric"] in LEVEL_METRICS:
            parts.append(_count(line))
        key = tuple(line[name] for name in keys)
        cells.setdefault(key, {})[line["metric"]] = " ".join(filter(None, parts))
    if cells:
        rows = [[*key, *(own.get(name, "") for name in metrics)] for key, own in cells.items()]
        show([*keys, *metrics], rows, words=len(keys) + len(metrics))
        say("")


def _lines(table: pd.DataFrame) -> list[pd.Series]:
    return [line for _, line in table.fillna({"numerator": 0, "denominator": 0}).iterrows()]


def _end(value: float) -> str:
    return "" if math.isnan(value) else figure(value)


def _count(line: pd.Series) -> str:
    return f"{line['numerator']}/{line['denominator']}" if line["denominator"] else ""
