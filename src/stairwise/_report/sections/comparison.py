"""The comparison: every backbone, method and decoder."""

import math
from collections.abc import Iterator, Sequence

from stairwise._ordinal.metrics import KAPPAS
from stairwise._report import blocks, contest, rank_figures
from stairwise._report.blocks import Block, Table, TableColumn
from stairwise._report.findings import Findings, places
from stairwise._report.forest import forest_plot
from stairwise._report.formatting import Score, number, with_interval, with_sd
from stairwise._report.glossary import decoder_meanings, method_meanings, term
from stairwise._report.references import cite
from stairwise._report.sections.base import Section
from stairwise._report.table_columns import (
    DASH,
    count_column,
    name_column,
    score_column,
    score_data,
)
from stairwise._study.selection import Combination

# With fewer rows, a bump chart shows nothing that the table does not.
FEWEST_BUMP_ROWS = 3


def build(findings: Findings) -> Iterator[Block]:
    yield blocks.Paragraph(
        "A method is what the model is trained to give, and a decoder is the rule that turns this "
        "into one level. Rows with unlike decoders differ in both, so a gap between them need not "
        "be the method's."
    )
    yield forest_plot(findings)
    yield _glossary(findings)
    yield from _single_trainings(findings)
    if findings.paper_rows:
        yield from _framework_paper(findings)
    if findings.several_targets:
        yield blocks.Heading("Target by target")
        for target in findings.targets:
            tables = [_compared_table(findings, name, target) for name in findings.backbones]
            yield blocks.Foldout(target, tables)
    all_title = f"All {len(findings.combinations)} combinations"
    matrices_title = "Confusion matrices of each method's best decoder"
    foldouts = [
        blocks.Foldout(all_title, [_all_rows_table(findings)], printed=False, id="all-rows"),
        blocks.Foldout(matrices_title, list(_matrices(findings)), printed=False, id="confusions"),
    ]
    yield blocks.Panel("further", foldouts)


def _glossary(findings: Findings) -> Block:
    meanings: list[Block] = [
        blocks.Heading("Methods", level=4),
        blocks.Definitions(method_meanings(findings.methods)),
        blocks.Heading("Decoders", level=4),
        blocks.Definitions(decoder_meanings({row.decoder for row in findings.rows})),
    ]
    return blocks.Foldout("What the names of methods and decoders mean", meanings)


def _single_trainings(findings: Findings) -> Iterator[Block]:
    backbones = findings.backbones
    yield blocks.Heading("Each training on its own")
    sentences = [
        "Here each training is scored on its own.",
        contest.two_values(findings),
        "A place says nothing of whether a gap is real; for that, see the forest plot above.",
    ]
    yield blocks.Paragraph(" ".join(filter(None, sentences)))
    charted = [name for name in backbones if len(findings.compared(name)) >= FEWEST_BUMP_ROWS]
    for backbone in backbones:
        if len(backbones) > 1:
            yield blocks.Heading(backbone, level=4)
        yield _compared_table(findings, backbone, findings.overall)
        if backbone in charted:
            yield rank_figures.across_weightings(findings, backbone)
    if len(charted) > 1 and not findings.study.has("inputs"):
        yield blocks.Heading("From one backbone to the next", level=4)
        yield rank_figures.across_backbones(findings)


def _framework_paper(findings: Findings) -> Iterator[Block]:
    """The paper's rows alone, so that their places can be set beside the published ones."""
    yield blocks.Heading("The framework paper's rows")
    introduction = (
        f"The framework paper ({cite('framework')}) ranks ten pairs of an encoding and a decoder, "
        "which read the raw outputs with no calibration."
    )
    yield blocks.Paragraph(f"{introduction} {contest.against_the_paper(findings)}".strip())
    for backbone in findings.backbones:
        rows = [row for row in findings.paper_rows if row.backbone == backbone]
        if len(rows) > 1:
            yield _ranking_table(findings, rows, findings.overall, f"paper-ranking-{backbone}")


def _compared_table(findings: Findings, backbone: str, target: str) -> Table:
    rows = findings.compared(backbone)
    return _ranking_table(findings, rows, target, f"kappas-{backbone}-{target}")


def _ranking_table(
    findings: Findings, rows: Sequence[Combination], target: str, name: str
) -> Table:
    """Rows of one backbone as single models: mean ± SD, and a place for each metric."""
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
        f"Test scores of single models on {rows[0].backbone}{scope}, in order of validation "
        f"score. {spread}. # is the place among the rows shown; rows equal at three decimals "
        "share it."
    )
    highlighted = [index for index, row in enumerate(rows) if row == findings.saved]
    return Table(name, caption, columns, highlighted)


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
