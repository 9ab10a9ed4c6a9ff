"""The odds ratios of the proportional-odds model."""

import math
from collections.abc import Iterator

import pandas as pd

from stairwise._report.blocks import Block, Foldout, Paragraph, Table, TableColumn
from stairwise._report.findings import Findings
from stairwise._report.sections.base import Section
from stairwise._report.table_columns import name_column

MAX_UNFOLDED_ROWS = 30


def build(findings: Findings) -> Iterator[Block]:
    rows = "all the data" if findings.nested else "the training and validation data"
    yield Paragraph(
        "An odds ratio above 1 means higher odds of a higher level, with the other columns held "
        "fixed. The model assumes that it is the same at every threshold. These are associations, "
        f"and not causes. They come from a fit to {rows} without the penalty that the "
        "proportional-odds method grades with."
    )
    for target, own in findings.study.table("odds_ratios").groupby("target", sort=False):
        table = _table(own, str(target), findings.group_noun)
        if findings.several_targets or len(own) > MAX_UNFOLDED_ROWS:
            yield Foldout(f"Odds ratios for {target}", [table])
        else:
            yield table


def _table(ratios: pd.DataFrame, target: str, group_noun: str) -> Table:
    numbers = {name: list(ratios[name]) for name in ("odds_ratio", "low", "high")}
    cells = list(map(_with_interval, *numbers.values()))
    columns = [
        name_column("Column", list(ratios["column"])),
        name_column("Contrast", list(ratios["contrast"])),
        TableColumn("Odds ratio (95% CI)", cells, numbers),
    ]
    caption = (
        f"Adjusted odds ratios for a higher level of {target}. The intervals take each "
        f"{group_noun} as one independent unit, and are not corrected for their number. A column "
        "that is constant, or follows from earlier ones, is left out."
    )
    return Table(f"odds-ratios-{target}", caption, columns)


def _with_interval(ratio: float, low: float, high: float) -> str:
    if not math.isfinite(ratio):
        return "not estimable"
    texts = [f"{number:#.3g}".removesuffix(".") for number in (ratio, low, high)]
    return "{} ({} to {})".format(*texts)


ODDS_RATIOS = Section("odds-ratios", "Odds ratios", "Odds ratios", ("odds_ratios",), build)
