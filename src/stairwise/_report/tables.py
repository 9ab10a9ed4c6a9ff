"""The tables of the report."""

from __future__ import annotations

import math
from collections.abc import Sequence

import pandas as pd

from stairwise._cohort.cohort import MISSING_LEVEL
from stairwise._options import Settings
from stairwise._ordinal.metrics import KAPPAS, LOWER_IS_BETTER
from stairwise._report.selection import Findings, places
from stairwise._report.table import Column, Table
from stairwise._report.terms import (
    METRICS,
    Score,
    capital,
    group_noun,
    number,
    percent,
    row_noun,
    term,
    with_interval,
    with_sd,
)
from stairwise._study.tables import Row

NOTHING = "–"


def overall(found: Findings) -> Table:
    metrics = [metric for metric in METRICS if found.has(metric)]
    scores = [found.score(found.recommended, metric) for metric in metrics]
    cells = [with_interval(score, metric) for score, metric in zip(scores, metrics, strict=True)]
    meanings = [
        term(metric).meaning + (" Lower is better." if metric in LOWER_IS_BETTER else "")
        for metric in metrics
    ]
    return Table(
        "recommended",
        f"Test scores of {subject(found)}{averaged(found)}. {_intervals(found)}",
        [
            Column("Metric", [capital(term(m).name) for m in metrics], {"metric": metrics}, "name"),
            Column("Value (95% CI)", cells, _data(scores, "", "value", "low", "high")),
            Column("Meaning", meanings, {}, "prose"),
        ],
        marked=[metrics.index(found.metric)],
    )


def by_target(found: Findings) -> Table:
    targets = [*found.targets, found.overall]
    columns = [
        _estimates(metric, [found.score(found.recommended, metric, target) for target in targets])
        for metric in _main_metrics(found)
    ]
    return Table(
        "targets",
        f"Test scores of {subject(found)} for each target. {_intervals(found)}",
        [_names("Target", targets), *columns],
        marked=[len(targets) - 1],
    )


def by_decoder(found: Findings) -> Table:
    rows = [row for row in found.rows if row[:2] == found.saved[:2]]
    columns = [
        _estimates(metric, [found.score(row, metric) for row in rows])
        for metric in _main_metrics(found)
    ]
    return Table(
        "decoders",
        f"The same trainings of {found.saved.method} under each decoder{averaged(found)}, in order "
        f"of validation score. {_intervals(found)}",
        [_names("Decoder", [row.decoder for row in rows]), *columns],
        marked=[rows.index(found.saved)],
    )


def by_level(found: Findings, target: str) -> Table:
    levels = found.levels[target]
    counts = found.confusion(found.recommended, target)

    def column(family: str, title: str) -> Column:
        scores = [found.score(found.recommended, f"{family}:{level}", target) for level in levels]
        cells = [NOTHING if math.isnan(s.value) else with_interval(s, family) for s in scores]
        return Column(title, cells, _data(scores, family, "value", "low", "high"))

    return Table(
        f"levels-{target}",
        f"Each level of {target}. Recall is the share of its test {row_noun(found.settings)}s that "
        "were given that level, and coverage the share whose interval of levels holds it (the aim "
        f"is {percent(found.settings.coverage)} over all levels together). AUROC is for the "
        "question “at least this level?”. In brackets, 95% confidence intervals, unless all "
        "resamples agree. A dash is a figure that is undefined.",
        [
            _names("Level", levels),
            _counts("True", [sum(line) for line in counts]),
            _counts("Predicted", [sum(line) for line in zip(*counts, strict=True)]),
            column("recall", "Recall"),
            column("auroc", "AUROC, at least"),
            column("coverage", "Coverage"),
        ],
    )


def paper_table(found: Findings, backbone: str, target: str) -> Table:
    """The framework paper's layout: single models, mean ± SD, and a place in each column."""
    rows = found.compared(backbone)
    columns = _keys(found, rows)[-2:]
    spread = False
    for metric in dict.fromkeys([*KAPPAS, found.metric]):
        scores = [found.score(row, metric, target, scope="single") for row in rows]
        spread |= any(math.isfinite(score.sd) for score in scores)
        ranking = places([score.value for score in scores], metric)
        columns += [
            Column(
                capital(term(metric).name),
                [with_sd(score, metric) for score in scores],
                _data(scores, metric, *Score._fields),
                bold=frozenset(line for line, place in enumerate(ranking) if place == 1),
            ),
            Column(
                "#",
                [str(place or NOTHING) for place in ranking],
                {f"{metric} place": ranking},
                "place",
            ),
        ]
    figure = "Mean ± SD over the trainings" if spread else "One training each, so there is no SD"
    scope = averaged(found) if target == found.overall else ""
    return Table(
        f"kappas-{backbone}-{target}",
        f"Test scores of single models on {backbone}{scope or f', for {target}'}. {figure}. # is "
        "the place among the rows shown; rows equal at three decimals share it.",
        columns,
        marked=[line for line, row in enumerate(rows) if row == found.saved],
    )


def every_row(found: Findings) -> Table:
    rows, metric = found.rows, found.metric
    validation = [found.validation[row] for row in rows]
    gaps = [found.differences.get(row, Score()) for row in rows]
    others = [name for name in _main_metrics(found) if name != metric]
    return Table(
        "all-rows",
        f"Every combination{ensembled(found)}{averaged(found)}, in order of validation "
        f"{term(metric).name}. All other columns are test scores. Differences are from "
        f"{subject(found)}, with 95% intervals corrected for their number.",
        [
            *_keys(found, rows),
            Column(
                "Validation",
                [number(value, metric) for value in validation],
                {"validation": validation},
            ),
            _estimates(metric, [found.score(row, metric) for row in rows]),
            Column(
                "Difference",
                [
                    NOTHING if math.isnan(gap.value) else with_interval(gap, metric, signed=True)
                    for gap in gaps
                ],
                _data(gaps, "difference", "value", "low", "high"),
                "stacked",
            ),
            _names("Verdict", [found.verdict(row) for row in rows]),
            *(_estimates(name, [found.score(row, name) for row in rows]) for name in others),
        ],
        marked=[0],
    )


def confusion(found: Findings, row: Row, target: str) -> Table:
    levels = found.levels[target]
    counts = found.confusion(row, target)
    columns = [
        Column(
            level,
            [f"{line[given]:,}" for line in counts],
            {level: [line[given] for line in counts]},
            shades=[line[given] / max(sum(line), 1) for line in counts],
        )
        for given, level in enumerate(levels)
    ]
    return Table(
        f"confusion-{target}-{found.label(row)}",
        f"{found.label(row)}: true {target} down, predicted across.",
        [_names("True", levels), *columns],
    )


def level_counts(counts: pd.DataFrame, settings: Settings) -> Table:
    """A line per target and level. A side of the split that holds nothing gets no column."""
    sides = {side: title for side, title in sides_of(settings).items() if counts[side].sum()}
    counts = counts[(counts["level"] != MISSING_LEVEL) | (counts[list(sides)].sum(axis=1) > 0)]
    if "val" not in sides and settings.test != "all":
        sides["train"] = "Training and validation"
    missing = (counts["level"] == MISSING_LEVEL).any()
    targets = counts["target"]
    return Table(
        "level-counts",
        f"{capital(row_noun(settings))}s at each level."
        + (" A missing label is left out for that target only." if missing else ""),
        [
            Column(
                "Target",
                list(targets.mask(targets.duplicated(), "")),
                {"target": list(targets)},
                "name",
            ),
            _names("Level", list(counts["level"])),
            *(
                Column(title, [f"{n:,}" for n in counts[side]], {side: list(counts[side])})
                for side, title in sides.items()
            ),
        ],
    )


def sides_of(settings: Settings) -> dict[str, str]:
    """The columns of the level counts that hold each row once, with their titles."""
    if settings.test == "all":
        return {"train": "All"}
    return {"train": "Training", "val": "Validation", "test": "Test"}


def subject(found: Findings) -> str:
    return "the selection procedure" if found.nested else "the recommended model"


def ensembled(found: Findings) -> str:
    return ", with the trainings' predictions averaged" * found.is_ensemble


def averaged(found: Findings) -> str:
    return f", as the mean of {len(found.targets)} targets" if len(found.targets) > 1 else ""


def _intervals(found: Findings) -> str:
    return f"In brackets, 95% confidence intervals from resampling {group_noun(found.settings)}s."


def _main_metrics(found: Findings) -> list[str]:
    costs = ["cost"] if found.has("cost") else []
    return list(dict.fromkeys([*KAPPAS, "accuracy", "mae", found.metric, *costs]))


def _keys(found: Findings, rows: Sequence[Row]) -> list[Column]:
    return [
        *([_names("Backbone", [row.backbone for row in rows])] if len(found.backbones) > 1 else []),
        _names("Method", [row.method for row in rows]),
        _names("Decoder", [row.decoder for row in rows]),
    ]


def _names(title: str, names: Sequence[str]) -> Column:
    return Column(title, names, {title.lower(): names}, "name")


def _counts(title: str, counts: Sequence[int]) -> Column:
    return Column(title, [f"{count:,}" for count in counts], {title.lower(): counts})


def _estimates(metric: str, scores: Sequence[Score]) -> Column:
    cells = [with_interval(score, metric) for score in scores]
    data = _data(scores, metric, "value", "low", "high")
    return Column(capital(term(metric).name), cells, data, "stacked")


def _data(scores: Sequence[Score], name: str, *fields: str) -> dict[str, Sequence[object]]:
    titles = {field: f"{name} {field}".strip() for field in fields} | {"value": name or "value"}
    return {titles[field]: [getattr(score, field) for score in scores] for field in fields}
