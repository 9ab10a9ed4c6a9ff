"""Write report.html: one page that needs no network and runs no script."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2

from stairwise._files import write_text
from stairwise._report.findings import Findings
from stairwise._report.formatting import counted, listed
from stairwise._report.glossary import NOT_A_DEVICE
from stairwise._report.sections import build_sections
from stairwise._report.table_formats import to_csv, to_latex
from stairwise._report.word import WORD_MEDIA_TYPE, to_word
from stairwise._study.saved import Saved


def write_report(study: Saved, *, gallery: Sequence[tuple[str, bytes | None]] = ()) -> Path:
    """Draw the study's report from its saved results, and return the path of the page.

    `gallery` holds a caption and an optional PNG image for each case to show. Without it, the
    page holds no data of any individual patient.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stairwise._report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        data_url=_data_url, file_name=_file_name, to_csv=to_csv, to_latex=to_latex
    )
    findings = Findings(study, gallery)
    targets = findings.targets
    graded = listed(targets) if len(targets) < 3 else counted(len(targets), "target")
    title, subtitle = f"Grading {graded} from {findings.source}", _subtitle(findings)
    sections = build_sections(findings)
    page = environment.get_template("report.html").render(
        graded=graded,
        title=title,
        subtitle=subtitle,
        sections=sections,
        word=to_word(title, subtitle, sections),
        word_type=WORD_MEDIA_TYPE,
        disclaimer=NOT_A_DEVICE,
        versions=findings.summary.versions,
    )
    path = study.folder / "report.html"
    write_text(path, page)
    return path


def _subtitle(findings: Findings) -> str:
    kind = "evaluation of a saved model on" if findings.is_external else "study of"
    study = f"A stairwise {kind} {findings.data_size}"
    if not findings.combinations:
        return f"{study}."
    parts = "backbone, method and decoder" if len(findings.backbones) > 1 else "method and decoder"
    return (
        f"{study}: {counted(findings.summary.trainings, 'training')}, "
        f"{counted(len(findings.combinations), 'combination')} of {parts}."
    )


def _data_url(content: str | bytes, media_type: str) -> str:
    raw = content.encode() if isinstance(content, str) else content
    return f"data:{media_type};base64,{base64.b64encode(raw).decode()}"


def _file_name(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-")[:120]
