"""The model card: what a model folder was trained on, how good it is, and its limits."""

from collections.abc import Iterable, Sequence

from stairwise._options import flag
from stairwise._report import methods_text
from stairwise._report.findings import Findings, scales
from stairwise._report.formatting import counted, listed, number, percent
from stairwise._report.glossary import NOT_A_DEVICE, term
from stairwise._report.headline import cautions, opening
from stairwise._report.references import references_in
from stairwise._report.sections.data import counts_table
from stairwise._report.sections.recommended import score_tables
from stairwise._report.table_formats import escape_markdown, to_markdown
from stairwise._study.saved import Saved


def model_card(study: Saved) -> str:
    """The card, in Markdown, of a study's recommended model."""
    findings = Findings(study)
    headline = escape_markdown(" ".join(opening(findings)))
    return _card(
        study,
        scores=[headline, *map(to_markdown, score_tables(findings))],
        methods=methods_text.methods_paragraphs(findings),
        warnings=cautions(findings),
    )


def untested_card(study: Saved, validation: float) -> str:
    """The card of a model from `fit`, which has a validation score and no test."""
    options, summary = study.options, study.summary
    score = (
        f"This model has not been tested. Its validation {term(options.selection.metric).name} is "
        f"{number(validation, options.selection.metric)}, which is optimistic, because the same "
        "rows were used to fit and choose its decoder. Run stairwise compare for test scores with "
        "intervals."
    )
    methods = [
        f"The data were {counted(summary.rows, options.input.noun)}.",
        methods_text.split_sentence(options, summary.folds, tested=False),
        methods_text.grouping_sentence(options),
        *methods_text.reader_sentences(options),
        options.input.describe(options.mode),
    ]
    for name in summary.backbones if len(options.input.parts()) > 1 else [summary.backbone]:
        methods += methods_text.backbone_sentences(summary, name)
    return _card(study, scores=[score], methods=[" ".join(methods)], warnings=summary.warnings)


def _card(
    study: Saved, *, scores: Sequence[str], methods: Sequence[str], warnings: Sequence[str]
) -> str:
    options, summary, level_counts = study.options, study.summary, study.table("levels")
    noun, columns = options.input.noun, list(options.input.columns())
    # An input that a file selects, as events do, needs that file at prediction too.
    selectors = [each.selector for each in options.input.parts()]
    files = "".join(
        f" {flag(each)} FILE" for each in selectors if each in options.input.path_options
    )
    facts = [
        f"Input: {noun}s, from the {'columns' if len(columns) > 1 else 'column'} {listed(columns)}",
        f"Backbone: {summary.backbone}",
        f"Method: {summary.method}",
        f"Decoder: {summary.decoder}",
        *(
            f"Levels of {target}, lowest first: {', '.join(levels)}"
            for target, levels in scales(level_counts).items()
        ),
    ]
    subgroups = "Subgroups were not examined."
    if study.has("subgroups"):
        subgroups = "The study's report gives its scores in subgroups."
    limits = [
        *warnings,
        "Scores hold for data like the study's. Test the model afresh on data from another site, "
        "device, period or population.",
        f"It learnt the errors and habits of its labels. {subgroups}",
        f"Intervals of levels aim at {percent(options.selection.coverage)} coverage, "
        "approximately, and over all levels together: a rare level may be covered less "
        "often.",
        f"It gives a level to any {noun}. One that is unlike those it was trained on is flagged as "
        "unfamiliar, unless the model is of format 1. The lack of a flag does not show that a "
        "grade is right.",
    ]
    if summary.decoder.startswith("max-kappa") or summary.decoder == "cut-points":
        limits.append("Its decoder was fitted to how common each level was in these data.")
    if options.input.pretrained:
        limits.append("The backbone's pretrained weights keep their own licence.")
    blocks = [
        f"# Model card: {escape_markdown(listed(options.labels.target))}",
        f"**{NOT_A_DEVICE}**",
        bullets(facts),
        f"To use it, run `stairwise predict MODEL INPUT{files} --out FILE`, where MODEL is this "
        "folder.",
        "## Scores",
        *scores,
        "## Data and training",
        *map(escape_markdown, methods),
        to_markdown(counts_table(level_counts, noun, nested=options.split.test == "all")),
        "## Limits",
        bullets(limits),
    ]
    if references := references_in(" ".join(methods)):
        blocks += ["## References", bullets(map(str, references))]
    return "\n\n".join(blocks) + "\n"


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape_markdown(item)}" for item in items)
