"""Rank consistency, and the scores of threshold methods before any calibration."""

from collections.abc import Iterator

from stairwise._report.blocks import Block, Table, TableColumn
from stairwise._report.findings import Findings
from stairwise._report.sections.base import Section
from stairwise._report.table_columns import name_column

FIGURES = {
    "inconsistent": ("Rank-inconsistent", ".1%"),
    "mae": ("MAE", ".3f"),
    "accuracy": ("Accuracy", ".3f"),
    "kappa-quadratic": ("Quadratic kappa", ".3f"),
}
CAPTION = (
    "Single networks on the test set, averaged over their trainings, as the CONDOR and CORAL "
    "papers score them: without calibration, the level counts the thresholds at which the "
    "probability of a higher level passes one half. A prediction is rank-inconsistent if that "
    "probability rises from one threshold to the next. CONDOR and CORN rule this out by "
    "construction. Everywhere else in this report, such crossings are repaired."
)


def build(findings: Findings) -> Iterator[Block]:
    table = findings.study.table("uncalibrated")
    names = [name for name in ("backbone", "target") if table[name].nunique() > 1]
    columns = [name_column(name.capitalize(), list(table[name])) for name in (*names, "method")]
    for name, (title, style) in FIGURES.items():
        cells = table[name].map(f"{{:{style}}}".format, na_action="ignore").fillna("undefined")
        columns.append(TableColumn(title, list(cells), {name: list(table[name])}))
    yield Table("uncalibrated", CAPTION, columns)


UNCALIBRATED = Section("consistency", "Rank consistency", "Consistency", ("uncalibrated",), build)
