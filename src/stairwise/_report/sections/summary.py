"""The summary: what the grader is, how good it is, and what to beware of."""

from collections.abc import Iterator

from stairwise._report.blocks import Block, Foldout, Heading, ItemList, Panel, Paragraph
from stairwise._report.findings import Findings
from stairwise._report.headline import cautions, opening
from stairwise._report.sections.base import Section

MAX_UNFOLDED_WARNINGS = 8
GALLERY_WARNING = "This report shows individual cases. Share it only as you would the data."


def build(findings: Findings) -> Iterator[Block]:
    yield from map(Paragraph, opening(findings))
    if warnings := list(_warnings(findings)):
        yield Panel("warning", [Heading("Before you quote these figures", level=2), *warnings])
    yield Paragraph("Wide figures and tables scroll sideways.", style="narrow-only")


def _warnings(findings: Findings) -> Iterator[Block]:
    items = [Paragraph(text) for text in cautions(findings)]
    shown, folded = items[:MAX_UNFOLDED_WARNINGS], items[MAX_UNFOLDED_WARNINGS:]
    if findings.gallery:
        shown.insert(0, Paragraph(GALLERY_WARNING))
    if shown:
        yield ItemList(shown)
    if folded:
        yield Foldout(f"{len(folded)} more", [ItemList(folded)])


SUMMARY = Section("summary", title="", link="", needs=(), build=build)
