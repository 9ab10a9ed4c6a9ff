"""A draft of a paper's methods section, with the meaning of each name and the references."""

from collections.abc import Iterator

from stairwise._ordinal.methods import get_method, method_names
from stairwise._report import blocks
from stairwise._report.blocks import Block, Definitions, Heading, Paragraph, Span
from stairwise._report.findings import Findings
from stairwise._report.glossary import DECODERS
from stairwise._report.methods_text import NOT_THE_PAPERS_WEIGHTS, methods_paragraphs
from stairwise._report.sections.base import Section

FRAMEWORK_PAPER = Paragraph(
    "The framework paper, for the encodings and the decoders argmax, l1 and dot: Wienholt, "
    "Hermans, Khader and others. ",
    Span(
        "An ordinal regression framework for a deep learning based severity assessment for "
        "chest radiographs.",
        "cite",
    ),
)
CONDOR_PAPER = Paragraph(
    "CONDOR: Jenkinson, Khezeli, Oliver, Kalantari and Klee. ",
    Span("Universally rank consistent ordinal regression in neural networks.", "cite"),
    " arXiv:2110.07470.",
)


def build(findings: Findings) -> Iterator[Block]:
    yield blocks.Panel("quotation", [Paragraph(text) for text in methods_paragraphs(findings)])
    if findings.pretrained:
        yield Paragraph(NOT_THE_PAPERS_WEIGHTS)
    # A user's own method has a summary only if it is registered in this process.
    known = [spec for spec in findings.methods if spec.partition(":")[0] in method_names()]
    decoders = {row.decoder for row in findings.rows}
    meanings: list[Block] = [
        Heading("Methods: what the network is trained to give", level=4),
        Definitions({spec: get_method(spec).summary for spec in sorted(known)}),
        Heading("Decoders: how that becomes a level", level=4),
        Definitions({name: meaning for name, meaning in DECODERS.items() if name in decoders}),
    ]
    yield blocks.Foldout("What the names mean", meanings)
    yield blocks.ItemList([FRAMEWORK_PAPER, CONDOR_PAPER], numbered=True, style="references")


METHODS = Section(
    "methods", "Methods, as they were run", "Methods", ("levels", "validation"), build
)
