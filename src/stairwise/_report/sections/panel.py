"""The model among several readers, and its grades of the cases whose labels are ranges."""

from collections.abc import Iterator

import pandas as pd

from stairwise._evaluation.readings import ALL_READERS
from stairwise._report.blocks import Block, Paragraph, Table, TableColumn
from stairwise._report.estimates import Lookup, estimate_column, paired_verdict
from stairwise._report.findings import Findings
from stairwise._report.formatting import counted, percent, with_interval
from stairwise._report.glossary import term
from stairwise._report.sections.base import Section
from stairwise._report.table_columns import count_column

GRADERS = {"model": "The model", "others": "The other readers", "difference": "Difference"}


def build_panel(findings: Findings) -> Iterator[Block]:
    table = findings.study.table("panel")
    metric = findings.metric if (table["metric"] == findings.metric).any() else "kappa-quadratic"
    for target, own in table[table["metric"] == metric].groupby("target", sort=False):
        figures = Lookup(own, ["reader", "grader"])
        yield Paragraph(_summary(own, figures, metric))
        yield _readers_table(findings, str(target), own, figures, metric)
    yield Paragraph(
        "This measures agreement, and not who is right. A model learns the readers' average, which "
        "tends to lie closer to each reader than another reader does."
    )


def _summary(own: pd.DataFrame, figures: Lookup, metric: str) -> str:
    model, others, gap = (figures.get(ALL_READERS, grader).score for grader in GRADERS)
    target, reference = own[["target", "reference"]].iloc[0]
    consensus = "the median of the readings, with halves rounded up"
    if reference == "column":
        consensus = f"the column “{target}” or, where that is empty, {consensus}"
    verdict = paired_verdict(gap, metric, "another reader at matching a reader")
    return (
        f"In the other sections, {target} is scored against {consensus}. Against a single reader, "
        f"the model's {term(metric).name} is {with_interval(model, metric)}, and that of another "
        f"reader is {with_interval(others, metric)}. {verdict}"
    )


def _readers_table(
    findings: Findings, target: str, own: pd.DataFrame, figures: Lookup, metric: str
) -> Table:
    cases = dict(zip(own["reader"], own["cases"], strict=True))
    names = ["All readers" if reader == ALL_READERS else reader for reader in cases]
    columns = [
        TableColumn("Scored against", names, {"reader": list(cases)}, "name"),
        count_column(f"{findings.row_noun.capitalize()}s", list(cases.values()), "cases"),
    ]
    for grader, title in GRADERS.items():
        lines = [figures.get(reader, grader) for reader in cases]
        columns.append(estimate_column(title, metric, lines, signed=grader == "difference"))
    caption = (
        f"{term(metric).title} of {target} against each reader, with 95% CI, on the held-out "
        f"{findings.row_noun}s that this reader and at least one other graded."
    )
    return Table(f"panel-{target}", caption, columns, highlighted=[len(cases) - 1])


def build_ranges(findings: Findings) -> Iterator[Block]:
    table = findings.study.table("label_ranges")
    for target, cases, inside in table[["target", "cases", "inside"]].to_numpy():
        yield Paragraph(
            f"For {counted(cases, f'held-out {findings.row_noun}')}, the label of {target} is a "
            f"range of levels. The model's grade lies within that range in {inside:,} of them "
            f"({percent(round(inside / cases, 3))}). No other score counts them."
        )


PANEL = Section("panel", "Among the readers", "Readers", ("panel",), build_panel)
LABEL_RANGES = Section(
    "label-ranges", "Labels that are ranges", "", ("label_ranges",), build_ranges
)
