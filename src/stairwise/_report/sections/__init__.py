"""The sections of the report. To add one, write its module and list it in `SECTIONS`."""

from stairwise._report.blocks import Block
from stairwise._report.drawing import report_style
from stairwise._report.findings import Findings
from stairwise._report.sections.base import Section
from stairwise._report.sections.blend import BLEND
from stairwise._report.sections.checklists import CHECKLISTS
from stairwise._report.sections.clinical import CLINICAL
from stairwise._report.sections.comparison import COMPARISON
from stairwise._report.sections.data import DATA
from stairwise._report.sections.gallery import GALLERY
from stairwise._report.sections.importance import IMPORTANCE
from stairwise._report.sections.inputs import INPUTS
from stairwise._report.sections.methods import EXTERNAL_METHODS, METHODS
from stairwise._report.sections.odds_ratios import ODDS_RATIOS
from stairwise._report.sections.panel import LABEL_RANGES, PANEL
from stairwise._report.sections.readers import READERS
from stairwise._report.sections.recommended import RECOMMENDED, SCORES
from stairwise._report.sections.shift import SHIFT
from stairwise._report.sections.subgroups import SUBGROUPS
from stairwise._report.sections.summary import SUMMARY
from stairwise._report.sections.training import TRAINING
from stairwise._report.sections.uncalibrated import UNCALIBRATED

# The grader comes first and the contest after it. The checklists point at the sections above them.
SECTIONS = [
    SUMMARY,
    RECOMMENDED,
    CLINICAL,
    SHIFT,
    INPUTS,
    READERS,
    PANEL,
    LABEL_RANGES,
    SUBGROUPS,
    IMPORTANCE,
    SCORES,
    COMPARISON,
    BLEND,
    ODDS_RATIOS,
    UNCALIBRATED,
    TRAINING,
    DATA,
    METHODS,
    EXTERNAL_METHODS,
    GALLERY,
    CHECKLISTS,
]


def build_sections(findings: Findings) -> list[tuple[Section, list[Block]]]:
    """The sections that this study can fill, in order, each with its blocks."""
    available = [section for section in SECTIONS if all(map(findings.study.has, section.needs))]
    built = []
    with report_style():
        for section in available:
            if blocks := list(section.build(findings)):
                built.append((section, blocks))
                findings.sections_above[section.id] = section.link or section.id.capitalize()
    return built
