"""The gallery: the test cases on which the model and the label disagree most."""

from collections.abc import Iterator

from stairwise._report.blocks import Block, CaseCard, Panel, Paragraph
from stairwise._report.findings import Findings
from stairwise._report.sections.base import Section


def build(findings: Findings) -> Iterator[Block]:
    if findings.gallery:
        yield Paragraph(
            "The test cases where the model is furthest from the label. Either may be the one "
            "that is wrong."
        )
        yield Panel("cases", [CaseCard(caption, png) for caption, png in findings.gallery])


GALLERY = Section("gallery", "The worst disagreements", "Worst disagreements", (), build)
