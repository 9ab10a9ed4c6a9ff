"""The reporting checklists that journals ask for, filled in as far as the study can."""

import tomllib
from collections.abc import Iterator, Mapping
from importlib.resources import files

from stairwise._report.blocks import Block, Foldout, Paragraph, Table, TableColumn
from stairwise._report.checklist_answers import Answer, answers
from stairwise._report.findings import Findings
from stairwise._report.references import cite, reference_list
from stairwise._report.sections.base import Section
from stairwise._report.table_columns import name_column

ITEMS = tomllib.loads((files("stairwise._report") / "checklists.toml").read_text(encoding="utf-8"))
TITLES = {"claim": "CLAIM 2024", "tripod": "TRIPOD+AI"}


def build(findings: Findings) -> Iterator[Block]:
    # CLAIM is a checklist for medical imaging only.
    has_images = "image" in findings.options.input.columns().values()
    keys = ["claim", "tripod"] if has_images else ["tripod"]
    yield Paragraph(
        "The items are in our own short words, so read each in the published checklist before you "
        "submit. “Open” marks what only the authors know."
    )
    known = answers(findings)
    for key in keys:
        yield Foldout(TITLES[key], [_table(findings, key, known)])
    yield reference_list(cite(*keys))


def _table(findings: Findings, key: str, known: Mapping[str, Answer]) -> Table:
    items = ITEMS[key]
    given = [known.get(item.get("topic", ""), Answer()) for item in items.values()]
    asks, texts = [item["asks"] for item in items.values()], list(map(_text, given))
    columns = [
        name_column("Item", list(items)),
        TableColumn("It asks for", asks, {"asks": asks}, "sentences"),
        TableColumn("In this study", texts, {"answer": texts}, "sentences"),
        name_column("Section", [findings.sections_above.get(each.section, "") for each in given]),
    ]
    filled = [index for index, answer in enumerate(given) if answer.known]
    caption = (
        f"The items of {TITLES[key]} ({cite(key)}). The study answers {len(filled)} of "
        f"{len(items)}, in whole or in part."
    )
    return Table(f"checklist-{key}", caption, columns, highlighted=filled)


def _text(answer: Answer) -> str:
    if not answer.known:
        return "Open."
    return f"{answer.known} Open: {answer.open}." if answer.open else answer.known


CHECKLISTS = Section(
    "checklists", "Reporting checklists", "Checklists", ("results", "levels"), build
)
