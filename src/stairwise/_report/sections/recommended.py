"""The recommended model: its grades level by level, and, as a later section, all its scores."""

import math
from collections.abc import Iterator

from stairwise._ordinal.metrics import LOWER_IS_BETTER
from stairwise._report import blocks, target_figures
from stairwise._report.blocks import Block, Table, TableColumn
from stairwise._report.findings import Findings
from stairwise._report.formatting import percent, with_interval
from stairwise._report.glossary import METRICS, decoder_meanings, method_meanings, term
from stairwise._report.sections.base import Section
from stairwise._report.table_columns import (
    DASH,
    count_column,
    name_column,
    score_column,
    score_data,
)

LEVEL_METRICS = {"recall": "Recall", "auroc": "AUROC, at least", "coverage": "Coverage"}


def build_grades(findings: Findings) -> Iterator[Block]:
    if findings.several_targets:
        yield _targets_table(findings)
    for target in findings.targets:
        parts: list[Block] = [
            target_figures.confusion(findings, target),
            _levels_table(findings, target),
        ]
        yield _of_target(findings, target, blocks.Panel("side-by-side", parts))
    yield blocks.Paragraph(_introduction(findings))
    _, method, decoder = findings.saved
    methods, decoders = method_meanings([method]), decoder_meanings([decoder])
    yield blocks.Definitions(
        {f"Method {name}": meaning for name, meaning in methods.items()}
        | {f"Decoder {name}": meaning for name, meaning in decoders.items()}
    )


def build_scores(findings: Findings) -> Iterator[Block]:
    yield _metrics_table(findings)
    yield blocks.Heading("Probabilities and intervals of levels")
    for target in findings.targets:
        figures = [
            target_figures.reliability(findings, target),
            target_figures.coverage(findings, target),
        ]
        yield _of_target(findings, target, blocks.Panel("side-by-side", figures))
    if findings.study.has("validation"):
        yield blocks.Heading("What the decoder trades")
        yield blocks.Paragraph(
            "A decoder turns the model's outputs into one level. Each suits a different metric, "
            "and ",
            blocks.Span("stairwise predict --decoder", "code"),
            " changes it with no retraining.",
        )
        yield _decoders_table(findings)


def _of_target(findings: Findings, target: str, block: Block) -> Block:
    if not findings.several_targets:
        return block
    return blocks.Foldout(target, [block], is_open=target == findings.targets[0])


def score_tables(findings: Findings) -> Iterator[Table]:
    """The model's main test scores. The model card repeats these tables."""
    yield _metrics_table(findings)
    if findings.several_targets:
        yield _targets_table(findings)


def _introduction(findings: Findings) -> str:
    model = findings.label(findings.saved)
    if findings.nested:
        return (
            "The row (selected) scores the procedure: in each outer fold, the combination that "
            "won on that fold's validation rows. It is the figure to quote. The saved model, "
            f"{model}, is what the same procedure chose on all the data."
        )
    averaged = ", with its trainings averaged" if findings.is_ensemble else ""
    text = f"These scores are of the saved model, {model}{averaged}."
    if not findings.combinations:
        return text
    return f"{text} Quote them: the best row of the comparison below is partly best by luck."


def _metrics_table(findings: Findings) -> Table:
    metrics = [metric for metric in METRICS if findings.has_metric(metric)]
    scores = [findings.score(findings.recommended, metric) for metric in metrics]
    cells = [with_interval(score, metric) for score, metric in zip(scores, metrics, strict=True)]
    meanings = [
        term(metric).meaning + (" Lower is better." if metric in LOWER_IS_BETTER else "")
        for metric in metrics
    ]
    columns = [
        TableColumn("Metric", [term(name).title for name in metrics], {"metric": metrics}, "name"),
        TableColumn("Value (95% CI)", cells, score_data(scores)),
        TableColumn("Meaning", meanings, {}, "prose"),
    ]
    caption = f"Test scores of {findings.subject}{findings.mean_clause}. {_interval_note(findings)}"
    return Table("recommended", caption, columns, highlighted=[metrics.index(findings.metric)])


def _targets_table(findings: Findings) -> Table:
    targets = [*findings.targets, findings.overall]
    columns = [name_column("Target", targets)]
    for metric in findings.main_metrics:
        scores = [findings.score(findings.recommended, metric, target) for target in targets]
        columns.append(score_column(metric, scores))
    caption = f"Test scores of {findings.subject} for each target. {_interval_note(findings)}"
    return Table("targets", caption, columns, highlighted=[len(targets) - 1])


def _decoders_table(findings: Findings) -> Table:
    saved = findings.saved
    rows = [row for row in findings.rows if row._replace(decoder=saved.decoder) == saved]
    columns = [name_column("Decoder", [row.decoder for row in rows])]
    columns += [score_column(name, findings.scores(rows, name)) for name in findings.main_metrics]
    caption = (
        f"The same trainings of {saved.method} under each decoder{findings.mean_clause}, in order "
        f"of validation score. {_interval_note(findings)}"
    )
    return Table("decoders", caption, columns, highlighted=[rows.index(saved)])


def _levels_table(findings: Findings, target: str) -> Table:
    counts = findings.confusion(findings.recommended, target)
    columns = [
        name_column("Level", findings.levels[target]),
        count_column("True", counts.sum(axis=1).tolist(), "true"),
        count_column("Predicted", counts.sum(axis=0).tolist(), "predicted"),
    ]
    for metric, title in LEVEL_METRICS.items():
        scores = findings.level_scores(metric, target)
        cells = [DASH if math.isnan(each.value) else with_interval(each, metric) for each in scores]
        columns.append(TableColumn(title, cells, score_data(scores, metric), "stacked"))
    caption = (
        f"Each level of {target}. Recall is the share of its test {findings.row_noun}s that "
        "were given that level, and coverage the share whose interval of levels holds it (the aim "
        f"is {percent(findings.coverage)} over all levels together). AUROC is for the "
        "question “at least this level?”. In brackets, 95% confidence intervals. A dash is a "
        "figure that is undefined."
    )
    return Table(f"levels-{target}", caption, columns)


def _interval_note(findings: Findings) -> str:
    return f"In brackets, 95% confidence intervals from resampling {findings.group_noun}s."


NEEDS = ("results", "confusions", "levels")
RECOMMENDED = Section("model", "Its grades against the labels", "Grades", NEEDS, build_grades)
SCORES = Section(
    "scores", "All its scores", "Scores", ("results", "reliability", "levels"), build_scores
)
