"""report.html: one page that needs no network and runs no script."""

from __future__ import annotations

import base64
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from stairwise._files import write_text
from stairwise._ordinal.methods import get_method, method_names
from stairwise._report import comparison_figures, paragraph, tables, target_figures, terms, wording
from stairwise._report.drawing import styled
from stairwise._report.selection import Findings

if TYPE_CHECKING:
    from stairwise._study.saved import Saved


def write_report(study: Saved, *, gallery: Sequence[tuple[str, bytes | None]] = ()) -> Path:
    """Draw the study's report from its saved results.

    `gallery` holds a caption and perhaps a PNG for each case to show. Without it the page
    holds nothing of any one patient.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stairwise._report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(data_url=_data_url, file_name=_file_name)
    found = Findings(study)
    with styled():
        page = environment.get_template("report.html").render(
            found=found,
            gallery=gallery,
            method_summaries=_method_summaries(found),
            comparison_figures=comparison_figures,
            paragraph=paragraph,
            tables=tables,
            target_figures=target_figures,
            terms=terms,
            wording=wording,
        )
    path = study.folder / "report.html"
    write_text(path, page)
    return path


def _method_summaries(found: Findings) -> dict[str, str]:
    """A user's own method is left out when it is not registered in this process."""
    specs = sorted({row.method for row in found.combinations})
    known = [spec for spec in specs if spec.partition(":")[0] in method_names()]
    return {spec: get_method(spec).summary for spec in known}


def _data_url(content: str | bytes, media_type: str) -> str:
    raw = content.encode() if isinstance(content, str) else content
    return f"data:{media_type};base64,{base64.b64encode(raw).decode()}"


def _file_name(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-")[:120]
