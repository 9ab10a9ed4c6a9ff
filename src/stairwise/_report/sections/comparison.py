"""The comparison: every backbone, method and decoder, laid out as in the framework paper."""

import math
from collections.abc import Iterator, Sequence

from stairwise._ordinal.metrics import KAPPAS
from stairwise._report import blocks, rank_figures
from stairwise._report.blocks import Block, Table, TableColumn
from stairwise._report.findings import Findings, places
from stairwise._report.formatting import Score, number, with_interval, with_sd
from stairwise._report.glossary import term
from stairwise._report.sections.base import Section
from stairwise._report.table_columns import (
    DASH,
    count_column,
    name_column,
    score_column,
    score_data,
)
from stairwise._study.selection import Combination


def build(findings: Findings) -> Iterator[Block]:
    backbones = findings.backbones
    not_averaged = ", and not averaged with the others as above" if findings.is_ensemble else ""
    yield blocks.Paragraph(
        "These tables follow the framework paper [1]: each training is scored on its "
        f"own{not_averaged}. They hold the paper's rows and each method's best decoder, in order "
        "of validation score. A place says nothing of whether a gap is real; for that, see the ",
        blocks.Span("forest plot", "a", target="summary"),
        ".",
    )
    for backbone in backbones:
        if len(backbones) > 1:
            yield blocks.Heading(backbone)
        yield _paper_table(findings, backbone, findings.overall)
        if len(findings.compared(backbone)) > 1:
            yield rank_figures.across_weightings(findings, backbone)
    if len(backbones) > 1:
        yield blocks.Heading("From one backbone to the next")
        yield rank_figures.across_backbones(findings)
    if findings.several_targets:
        yield blocks.Heading("Target by target")
        for target in findings.targets:
            yield blocks.Foldout(
                target, [_paper_table(findings, name, target) for name in backbones]
            )
    all_title = f"All {len(findings.combinations)} combinations"
    matrices_title = "Confusion matrices of each method's best decoder"
    foldouts = [
        blocks.Foldout(all_title, [_all_rows_table(findings)], printed=False, id="all-rows"),
        blocks.Foldout(matrices_title, list(_matrices(findings)), printed=False, id="confusions"),
    ]
    yield blocks.Panel("further", foldouts)


def _paper_table(findings: Findings, backbone: str, target: str) -> Table:
    """The framework paper's layout: single models, mean ± SD, and a place for each metric."""
    rows = findings.compared(backbone)
    columns = _method_and_decoder(rows)
    spread = "One training each, so there is no SD"
    for metric in dict.fromkeys([*KAPPAS, findings.metric]):
        scores = findings.scores(rows, metric, target, scope="single")
        if any(math.isfinite(score.sd) for score in scores):
            spread = "Mean ± SD over the trainings"
        ranking = places([score.value for score in scores], metric)
        winners = [index for index, place in enumerate(ranking) if place == 1]
        cells = [with_sd(score, metric) for score in scores]
        data = score_data(scores, metric, ("sd", "low", "high"))
        columns.append(TableColumn(term(metric).title, cells, data, bold=winners))
        place_cells = [str(place or DASH) for place in ranking]
        columns.append(TableColumn("#", place_cells, {f"{metric} place": ranking}, "place"))
    scope = f", for {target}" if target in findings.targets else findings.mean_clause
    caption = (
        f"Test scores of single models on {backbone}{scope}. {spread}. # is the place among the "
        "rows shown; rows equal at three decimals share it."
    )
    highlighted = [index for index, row in enumerate(rows) if row == findings.saved]
    return Table(f"kappas-{backbone}-{target}", caption, columns, highlighted)


def _all_rows_table(findings: Findings) -> Table:
    rows, metric = findings.rows, findings.metric
    validation = [findings.validation[row] for row in rows]
    validation_cells = [number(value, metric) for value in validation]
    differences = [findings.differences.get(row, Score()) for row in rows]
    difference_cells = [
        DASH if math.isnan(score.value) else with_interval(score, metric, signed=True)
        for score in differences
    ]
    other_metrics = [name for name in findings.main_metrics if name != metric]
    columns = [
        *_method_and_decoder(rows),
        TableColumn("Validation", validation_cells, {"validation": validation}),
        score_column(metric, findings.scores(rows, metric)),
        TableColumn(
            "Difference", difference_cells, score_data(differences, "difference"), "stacked"
        ),
        name_column("Verdict", [findings.verdict(row) for row in rows]),
        *(score_column(name, findings.scores(rows, name)) for name in other_metrics),
    ]
    if len(findings.backbones) > 1:
        columns.insert(0, name_column("Backbone", [row.backbone for row in rows]))
    caption = (
        f"Every combination{findings.ensemble_clause}{findings.mean_clause}, in order of "
        f"validation {term(metric).name}. All other columns are test scores. Differences are from "
        f"{findings.subject}, with 95% intervals corrected for their number."
    )
    return Table("all-rows", caption, columns, highlighted=[0])


def _matrices(findings: Findings) -> Iterator[Block]:
    rows = [row for row in findings.best_of_each if row.backbone == findings.saved.backbone]
    for target in findings.targets:
        if findings.several_targets:
            yield blocks.Heading(target, level=4)
        tables = [_confusion_table(findings, row, target) for row in rows]
        yield blocks.Panel("side-by-side matrices", tables)


def _confusion_table(findings: Findings, row: Combination, target: str) -> Table:
    levels, label = findings.levels[target], findings.label(row)
    counts = findings.confusion(row, target)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    columns = [name_column("True", levels)]
    for rank, level in enumerate(levels):
        column = count_column(level, counts[:, rank].tolist(), level)
        columns.append(column._replace(shades=shares[:, rank].tolist()))
    caption = f"{label}: true {target} down, predicted across."
    return Table(f"confusion-{target}-{label}", caption, columns)


def _method_and_decoder(rows: Sequence[Combination]) -> list[TableColumn]:
    return [
        name_column("Method", [row.method for row in rows]),
        name_column("Decoder", [row.decoder for row in rows]),
    ]


NEEDS = ("results", "validation", "differences", "confusions", "levels")
COMPARISON = Section("comparison", "The methods compared", "Comparison", NEEDS, build)
