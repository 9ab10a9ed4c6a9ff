"""A draft of a paper's methods section, with its references."""

from collections.abc import Iterator

from stairwise._report.blocks import Block, Heading, Panel, Paragraph
from stairwise._report.findings import Findings
from stairwise._report.methods_text import NOT_THE_PAPERS_WEIGHTS, methods_paragraphs
from stairwise._report.references import reference_list
from stairwise._report.sections.base import Section
from stairwise._report.shift_text import external_methods

NOT_RECORDED = (
    "This study was made by a version that did not record the head's layers or the stages read. "
    "Run its compare command again to add them; nothing is trained again."
)


def build(findings: Findings) -> Iterator[Block]:
    paragraphs = methods_paragraphs(findings)
    yield Panel("quotation", [Paragraph(text) for text in paragraphs])
    if not findings.summary.learners:
        yield Paragraph(NOT_RECORDED)
    if findings.pretrained and findings.paper_rows:
        yield Paragraph(NOT_THE_PAPERS_WEIGHTS)
    yield Heading("References")
    yield reference_list(" ".join(paragraphs))


def build_external(findings: Findings) -> Iterator[Block]:
    paragraphs = external_methods(findings)
    yield Panel("quotation", [Paragraph(text) for text in paragraphs])
    yield Heading("References")
    yield reference_list(" ".join(paragraphs))


METHODS = Section(
    "methods", "Methods, as they were run", "Methods", ("levels", "validation"), build
)
EXTERNAL_METHODS = METHODS._replace(needs=("shift_scores",), build=build_external)
