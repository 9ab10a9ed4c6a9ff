"""The model card: what a model folder was trained on, how good it is, and its limits."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from stairwise._options import Settings
from stairwise._report import tables
from stairwise._report.paragraph import (
    NOT_THE_PAPERS_WEIGHTS,
    grouping_sentence,
    methods_section,
    split_sentence,
)
from stairwise._report.selection import Findings, scales
from stairwise._report.table import Table
from stairwise._report.terms import (
    NOT_A_DEVICE,
    counted,
    listed,
    number,
    percent,
    row_noun,
    term,
)
from stairwise._report.wording import cautions, opening
from stairwise._study.tables import Row

if TYPE_CHECKING:
    from stairwise._study.saved import Saved


def model_card(study: Saved) -> str:
    """The card, in Markdown, of a study's recommended model."""
    found = Findings(study)
    scores = [tables.overall(found)]
    if len(found.targets) > 1:
        scores.append(tables.by_target(found))
    return _card(
        found.settings,
        study.table("levels"),
        found.saved,
        scores=[_escape(" ".join(opening(found))), *map(_markdown, scores)],
        methods=methods_section(found),
        warnings=cautions(found),
    )


def untested_card(
    settings: Settings,
    level_counts: pd.DataFrame,
    *,
    backbone: str,
    method: str,
    decoder: str,
    validation: float,
    folds: int,
    about: str = "",
    warnings: Sequence[str] = (),
) -> str:
    """The card of a model from `fit`, which has a validation score and no test.

    `about` is the backbone's sentence on its weights.
    """
    first = level_counts[level_counts["target"] == level_counts["target"].iloc[0]]
    rows = int(first[["train", "val"]].to_numpy().sum())
    score = (
        f"This model has not been tested. Its validation {term(settings.metric).name} is "
        f"{number(validation, settings.metric)}, which is optimistic, because the same rows were "
        "used to fit and choose its decoder. Run stairwise compare for test scores with intervals."
    )
    methods = [
        f"The data were {counted(rows, row_noun(settings))}.",
        split_sentence(settings, folds, tested=False),
        grouping_sentence(settings),
        about,
    ]
    return _card(
        settings,
        level_counts.assign(test=0),
        Row(backbone, method, decoder),
        scores=[score],
        methods=[" ".join(methods).strip()],
        warnings=warnings,
    )


def _card(
    settings: Settings,
    level_counts: pd.DataFrame,
    row: Row,
    *,
    scores: Sequence[str],
    methods: Sequence[str],
    warnings: Sequence[str],
) -> str:
    noun = row_noun(settings)
    columns = [*filter(None, (settings.image, settings.text, settings.id, settings.start))]
    columns += settings.features
    events = " --events FILE" * (settings.kind == "series")
    facts = [
        f"Input: {noun}s, from the column{'s' * (len(columns) > 1)} {listed(columns)}",
        f"Backbone: {row.backbone}",
        f"Method: {row.method}",
        f"Decoder: {row.decoder}",
        *(
            f"Levels of {target}, lowest first: {', '.join(levels)}"
            for target, levels in scales(level_counts).items()
        ),
    ]
    limits = [
        *warnings,
        "Scores hold for data like the study's. Test the model afresh on data from another site, "
        "device, period or population.",
        "It learnt the errors and habits of its labels. Subgroups were not examined.",
        f"Intervals of levels aim at {percent(settings.coverage)} coverage, approximately, and "
        "over all levels together: a rare level may be covered less often.",
        f"It gives a level to any {noun}, even one unlike all that it was trained on.",
    ]
    if row.decoder.startswith("max-kappa") or row.decoder == "cut-points":
        limits.append("Its decoder was fitted to how common each level was in these data.")
    if settings.pretrained:
        limits.append(f"{NOT_THE_PAPERS_WEIGHTS} They keep their own licence.")
    blocks = [
        f"# Model card: {_escape(listed(settings.target))}",
        f"**{NOT_A_DEVICE}**",
        _bullets(facts),
        f"To use it, run `stairwise predict MODEL INPUT{events} --out FILE`, where MODEL is this "
        "folder.",
        "## Scores",
        *scores,
        "## Data and training",
        *map(_escape, methods),
        _markdown(tables.level_counts(level_counts, settings)),
        "## Limits",
        _bullets(limits),
    ]
    return "\n\n".join(blocks) + "\n"


def _escape(text: str) -> str:
    # An underscore between two letters is no mark-up, and names are full of them.
    return re.sub(r"[\\`*\[\]<>|$&~#]|(?<!\w)_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {_escape(item)}" for item in items)


def _markdown(table: Table) -> str:
    lines = [
        [_escape(column.title) for column in table.columns],
        ["---" if column.words else "---:" for column in table.columns],
        *([_escape(column.cells[line]) for column in table.columns] for line in table.lines),
    ]
    return "\n".join([_escape(table.caption), "", *(f"| {' | '.join(line)} |" for line in lines)])
