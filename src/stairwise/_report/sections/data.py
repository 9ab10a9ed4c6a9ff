"""The data: how many cases each level has in each part of the split."""

from collections.abc import Iterator

import pandas as pd

from stairwise._cohort.counts import MISSING_LEVEL
from stairwise._report.blocks import Block, Foldout, Table, TableColumn
from stairwise._report.findings import Findings, split_titles
from stairwise._report.sections.base import Section
from stairwise._report.sections.cohort import cohort_table, flow_diagram
from stairwise._report.table_columns import count_column, name_column


def build(findings: Findings) -> Iterator[Block]:
    # Studies of stored format 1 have only the counts of their levels.
    if findings.study.has("cohort"):
        yield flow_diagram(findings)
        yield cohort_table(findings)
        return
    table = counts_table(findings.study.table("levels"), findings.row_noun, nested=findings.nested)
    if findings.several_targets:
        yield Foldout("Counts of each target's levels, and of missing labels", [table])
    else:
        yield table


def counts_table(counts: pd.DataFrame, row_noun: str, *, nested: bool) -> Table:
    """One row for each target and level. An empty part of the split gets no column."""
    splits = {name: title for name, title in split_titles(nested).items() if counts[name].sum()}
    if "val" not in splits and not nested:
        splits["train"] = "Training and validation"
    counts = counts[(counts["level"] != MISSING_LEVEL) | (counts[list(splits)].sum(axis=1) > 0)]
    caption = f"{row_noun.capitalize()}s at each level."
    if (counts["level"] == MISSING_LEVEL).any():
        caption += " A missing label is left out for that target only."
    targets = counts["target"]
    first_mentions = targets.mask(targets.duplicated(), "")
    columns = [
        TableColumn("Target", list(first_mentions), {"target": list(targets)}, "name"),
        name_column("Level", list(counts["level"])),
        *(count_column(title, list(counts[name]), name) for name, title in splits.items()),
    ]
    return Table("level-counts", caption, columns)


DATA = Section("data", "The data", "Data", ("levels",), build)
