"""The model card: what a model folder was trained on, how good it is, and its limits."""

from collections.abc import Iterable, Sequence

import pandas as pd

from stairwise._options import Settings
from stairwise._report import methods_text
from stairwise._report.findings import Findings, scales
from stairwise._report.formatting import counted, listed, number, percent
from stairwise._report.glossary import NOT_A_DEVICE, row_noun, term
from stairwise._report.headline import cautions, opening
from stairwise._report.sections.data import counts_table
from stairwise._report.sections.recommended import score_tables
from stairwise._report.table_formats import escape_markdown, to_markdown
from stairwise._study.saved import Saved
from stairwise._study.tables import Row


def model_card(study: Saved) -> str:
    """The card, in Markdown, of a study's recommended model."""
    findings = Findings(study)
    headline = escape_markdown(" ".join(opening(findings)))
    return _card(
        findings.settings,
        study.table("levels"),
        findings.saved,
        scores=[headline, *map(to_markdown, score_tables(findings))],
        methods=methods_text.methods_paragraphs(findings),
        warnings=cautions(findings),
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

    `about` is a sentence that describes the backbone's weights.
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
        methods_text.split_sentence(settings, folds, tested=False),
        methods_text.grouping_sentence(settings),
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
    events = " --events FILE" if settings.kind == "series" else ""
    facts = [
        f"Input: {noun}s, from the {'columns' if len(columns) > 1 else 'column'} {listed(columns)}",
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
        limits.append(f"{methods_text.NOT_THE_PAPERS_WEIGHTS} They keep their own licence.")
    blocks = [
        f"# Model card: {escape_markdown(listed(settings.target))}",
        f"**{NOT_A_DEVICE}**",
        _bullets(facts),
        f"To use it, run `stairwise predict MODEL INPUT{events} --out FILE`, where MODEL is this "
        "folder.",
        "## Scores",
        *scores,
        "## Data and training",
        *map(escape_markdown, methods),
        to_markdown(counts_table(level_counts, noun, nested=settings.test == "all")),
        "## Limits",
        _bullets(limits),
    ]
    return "\n\n".join(blocks) + "\n"


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape_markdown(item)}" for item in items)
