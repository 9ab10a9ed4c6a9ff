"""The sections of the report. To add one, write its module and list it in `SECTIONS`."""

from stairwise._report.blocks import Block
from stairwise._report.drawing import report_style
from stairwise._report.findings import Findings
from stairwise._report.sections.base import Section
from stairwise._report.sections.clinical import CLINICAL
from stairwise._report.sections.comparison import COMPARISON
from stairwise._report.sections.data import DATA
from stairwise._report.sections.gallery import GALLERY
from stairwise._report.sections.methods import METHODS
from stairwise._report.sections.readers import READERS
from stairwise._report.sections.recommended import RECOMMENDED
from stairwise._report.sections.subgroups import SUBGROUPS
from stairwise._report.sections.summary import SUMMARY
from stairwise._report.sections.training import TRAINING

SECTIONS = [
    SUMMARY,
    RECOMMENDED,
    CLINICAL,
    READERS,
    SUBGROUPS,
    COMPARISON,
    TRAINING,
    DATA,
    METHODS,
    GALLERY,
]


def build_sections(findings: Findings) -> list[tuple[Section, list[Block]]]:
    """The sections that this study can fill, in order, each with its blocks."""
    available = [section for section in SECTIONS if all(map(findings.study.has, section.needs))]
    with report_style():
        built = [(section, list(section.build(findings))) for section in available]
    return [(section, blocks) for section, blocks in built if blocks]
