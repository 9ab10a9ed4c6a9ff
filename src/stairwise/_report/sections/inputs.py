"""What each input adds: the joint model beside the best model of each input alone."""

from collections.abc import Iterator

from stairwise._report.blocks import Block, Paragraph, Table
from stairwise._report.estimates import Lookup, estimate_column, paired_verdict
from stairwise._report.findings import Findings
from stairwise._report.formatting import listed, with_interval
from stairwise._report.glossary import term
from stairwise._report.sections.base import Section
from stairwise._report.table_columns import name_column
from stairwise._study.outputs import ALL_INPUTS

MOST_COLUMNS_NAMED = 4


def input_names(findings: Findings) -> dict[str, str]:
    """Name each kind of input in words. A small table is named by its columns."""
    names = {}
    for input in findings.options.input.parts():
        columns = list(input.columns())
        is_small = (
            set(input.columns().values()) == {"features"} and len(columns) <= MOST_COLUMNS_NAMED
        )
        names[input.kind] = (
            listed(columns) if is_small else f"the {input.source.removeprefix('a ')}"
        )
    return names


def build(findings: Findings) -> Iterator[Block]:
    figures, metric = Lookup(findings.study.table("inputs"), ["input", "contrast"]), findings.metric
    names = input_names(findings)
    for kind, name in names.items():
        others = listed([other for other in names.values() if other != name])
        gap = figures.get(kind, "difference").score
        verdict = paired_verdict(gap, metric, f"a model that reads only {name}")
        yield Paragraph(
            f"Adding {others} to {name} changes {term(metric).name} by "
            f"{with_interval(gap, metric, signed=True, label='95% CI ')}. {verdict}"
        )
    kinds = [ALL_INPUTS, *names]
    columns = [
        name_column("Input", ["All together", *(f"Only {name}" for name in names.values())]),
        estimate_column(term(metric).title, metric, [figures.get(each, "score") for each in kinds]),
        estimate_column(
            "Together minus alone",
            metric,
            [figures.get(each, "difference") for each in kinds],
            signed=True,
        ),
    ]
    caption = (
        f"Test scores with 95% CI{findings.mean_clause}. Each input alone has the backbone, method "
        "and decoder that did best for it on validation rows. The differences are paired."
    )
    yield Table("inputs", caption, columns, highlighted=[0])


INPUTS = Section("inputs", "What each input adds", "Inputs", ("inputs",), build)
