"""The blend: which models it averages, and with what weights."""

from collections.abc import Iterator

from stairwise._report.blocks import Block, Table, TableColumn
from stairwise._report.findings import Findings
from stairwise._report.formatting import percent
from stairwise._report.sections.base import Section
from stairwise._report.table_columns import name_column


def build(findings: Findings) -> Iterator[Block]:
    blend = findings.study.table("blend")
    weights = list(blend["weight"])
    columns = [
        name_column("Method", list(blend["method"])),
        TableColumn("Weight", [percent(weight) for weight in weights], {"weight": weights}),
    ]
    if len(findings.backbones) > 1:
        columns.insert(0, name_column("Backbone", list(blend["backbone"])))
    refit = " in the final refit" if findings.nested else ""
    caption = (
        f"The models whose calibrated probabilities the blend averages{refit}. The weights were "
        "chosen on validation rows. Similar models stand in for each other, so a weight does not "
        "rank a method."
    )
    if findings.study.has("inputs"):
        caption += " Each input has a blend of its own."
    yield Table("blend-weights", caption, columns)


BLEND = Section("blend", "The blend", "Blend", ("blend",), build)
