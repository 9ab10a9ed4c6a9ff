"""The model beside a second reader, both scored against the reference on the same cases."""

from collections.abc import Iterator

from stairwise._evaluation.clinical import TEST_METRICS
from stairwise._report.blocks import Block, Foldout, Paragraph, Table, TableColumn
from stairwise._report.clinical_figures import intervals
from stairwise._report.estimates import Lookup, estimate_column, paired_verdict
from stairwise._report.findings import Findings
from stairwise._report.formatting import counted, with_interval
from stairwise._report.glossary import term
from stairwise._report.sections.base import Section
from stairwise._report.table_columns import count_column, name_column, score_data

GRADERS = {"model": "Model", "reader": "Reader", "difference": "Model − reader"}


def build(findings: Findings) -> Iterator[Block]:
    figures, metric = _figures(findings), _metric(findings)
    yield Paragraph(reader_sentence(findings))
    yield _metrics_table(findings, figures)
    if not findings.several_targets:
        yield _levels_table(findings, figures, findings.overall)
        return
    targets = [*findings.targets, findings.overall]
    yield _targets_table(findings, figures, targets)
    yield intervals(
        [(target, figures.get(target, "difference", metric).score) for target in targets],
        metric,
        line_at=0,
        axis_label="Model − reader",
        name="reader-differences",
        caption=f"The paired difference in {term(metric).name} for each target, with 95% CI.",
    )
    tables = [_levels_table(findings, figures, target) for target in findings.targets]
    yield Foldout("Sensitivity and specificity of each target", tables)


def reader_sentence(findings: Findings) -> str:
    """State the comparison and its verdict. It needs the saved table "readers"."""
    figures, metric = _figures(findings), _metric(findings)
    model, reader, gap = (figures.get(findings.overall, each, metric).score for each in GRADERS)
    cases = _cases(findings)[findings.overall]
    if not cases:
        return f"The second reader graded none of the labelled test {findings.row_noun}s."
    verdict = paired_verdict(gap, metric, "the reader")
    return (
        f"On the {counted(cases, f'held-out {findings.row_noun}')} that both graded, the model's "
        f"{term(metric).name} against the reference is {with_interval(model, metric)} and the "
        f"second reader's is {with_interval(reader, metric)}{findings.mean_clause}. The paired "
        f"difference is {with_interval(gap, metric, label='95% CI ', signed=True)}. {verdict}"
    )


def _figures(findings: Findings) -> Lookup:
    return Lookup(findings.study.table("readers"), ["target", "grader", "metric"])


def _metric(findings: Findings) -> str:
    """The study's metric, unless that needs probabilities, which a reader does not give."""
    has_it = (findings.study.table("readers")["metric"] == findings.metric).any()
    return findings.metric if has_it else "kappa-quadratic"


def _cases(findings: Findings) -> dict[str, int]:
    table = findings.study.table("readers")
    return dict(zip(table["target"], table["cases"], strict=True))


def _metrics_table(findings: Findings, figures: Lookup) -> Table:
    table = findings.study.table("readers")
    metrics = [name for name in table["metric"].unique() if ":" not in name]
    rows = [(findings.overall, metric) for metric in metrics]
    names = TableColumn(
        "Metric", [term(name).title for name in metrics], {"metric": metrics}, "name"
    )
    caption = f"Model and reader against the reference{findings.mean_clause}, with 95% CI."
    highlighted = [metrics.index(_metric(findings))]
    return Table("reader", caption, [names, *_grader_columns(figures, rows)], highlighted)


def _targets_table(findings: Findings, figures: Lookup, targets: list[str]) -> Table:
    metric, cases = _metric(findings), _cases(findings)
    columns = [
        name_column("Target", targets),
        count_column(f"{findings.row_noun.capitalize()}s", [cases[t] for t in targets], "cases"),
        *_grader_columns(figures, [(target, metric) for target in targets]),
    ]
    caption = f"{term(metric).title} of model and reader for each target, with 95% CI."
    return Table("reader-targets", caption, columns, highlighted=[len(targets) - 1])


def _levels_table(findings: Findings, figures: Lookup, target: str) -> Table:
    levels = findings.levels[target][1:]
    columns = [TableColumn("Level", [f"≥ {each}" for each in levels], {"at least": levels}, "name")]
    for metric in TEST_METRICS[:2]:
        for grader, title in GRADERS.items():
            lines = [figures.get(target, grader, f"{metric}:{level}") for level in levels]
            is_difference = grader == "difference"
            column = estimate_column(f"{title} {metric}", metric, lines, signed=is_difference)
            columns.append(column._replace(title=title) if is_difference else column)
    caption = f"Model and reader as tests for at least each level of {target}, with 95% CI."
    return Table(f"reader-{target}", caption, columns)


def _grader_columns(figures: Lookup, rows: list[tuple[str, str]]) -> list[TableColumn]:
    """Make a column per grader. Each row is a target and a metric."""
    columns = []
    for grader, title in GRADERS.items():
        signed = grader == "difference"
        scores = [figures.get(target, grader, metric).score for target, metric in rows]
        cells = [
            with_interval(score, metric, signed=signed)
            for score, (_, metric) in zip(scores, rows, strict=True)
        ]
        columns.append(TableColumn(title, cells, score_data(scores, grader)))
    return columns


READERS = Section("readers", "Beside a second reader", "Reader", ("readers", "levels"), build)
