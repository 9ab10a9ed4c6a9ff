"""Draw the page, and the results that its script puts into it."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator
from functools import cache
from itertools import repeat
from typing import NamedTuple

import jinja2
import numpy as np
from fastapi.responses import HTMLResponse, JSONResponse

from stairwise import _limits
from stairwise._errors import StairwiseError
from stairwise._explain.cases import Explanation, explain_cases
from stairwise._model.grades import ERROR_COLUMN, GRADES, UNFAMILIAR_COLUMN
from stairwise._report.formatting import counted, listed
from stairwise._report.glossary import NOT_A_DEVICE
from stairwise._serve.access import too_large
from stairwise._serve.grading import Graded, Service
from stairwise._serve.submission import FIELD_PREFIX
from stairwise._sheets.writing import write_sheet

DRAWN_CASES = 10
LISTED_ROWS = 200
STYLESHEETS = ("style.css", "evidence.css", "explanations.css", "serve.css")


class ShownRow(NamedTuple):
    """One row of the results. `fault` and `caution` are "" unless it is unread or unfamiliar."""

    title: str
    cells: dict[str, object]
    fault: str
    caution: str

    def probabilities(self, target: str, levels: list[str]) -> dict[str, object]:
        return {level: self.cells[f"{target}_p_{level}"] for level in levels}


def draw_page(service: Service) -> HTMLResponse:
    """Draw the one page. Its policy allows its own style and script, by their hashes."""
    templates, grader = _templates(), service.model._grader
    style = "\n".join(templates.get_template(name).render() for name in STYLESHEETS)
    script = templates.get_template("serve.js").render()
    targets = list(grader.scales)
    html = templates.get_template("serve.html").render(
        style=style,
        script=script,
        graded=listed(targets) if len(targets) < 3 else counted(len(targets), "target"),
        grader=grader,
        method=service.model.method,
        decoder=service.decoder,
        intake=service.intake,
        prefix=FIELD_PREFIX,
        limits=_limits,
        too_large=too_large(),
        disclaimer=NOT_A_DEVICE,
    )
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


def draw_results(service: Service, graded: Graded) -> JSONResponse:
    """Answer the page's script with the results as HTML, and with their sheet in base64."""
    cases, grader = graded.cases, service.model._grader
    drawn = cases.rows[:DRAWN_CASES].tolist()
    explanations = _explanations(service, graded, len(drawn))
    rows = [_shown_row(service, graded, row) for row in range(min(len(cases.frame), LISTED_ROWS))]
    html = _templates().get_template("results.html")
    write_sheet(cases.frame, graded.folder / GRADES, for_excel=True)
    return JSONResponse(
        {
            "html": html.render(
                grader=grader,
                total=len(cases.frame),
                graded=len(cases.rows),
                warnings=graded.warnings,
                rows=rows,
                cases=[(_shown_row(service, graded, row), next(explanations)) for row in drawn],
            ),
            "sheet": base64.b64encode((graded.folder / GRADES).read_bytes()).decode(),
        }
    )


def _explanations(service: Service, graded: Graded, count: int) -> Iterator[Explanation | None]:
    """Yield the first cases' explanations, and None where the model can give none."""
    values = graded.cases.values.select(np.arange(count))
    try:
        yield from explain_cases(service.model._grader, values, service.device)
    except StairwiseError as error:
        graded.warnings.append(str(error))
        yield from repeat(None)


def _shown_row(service: Service, graded: Graded, row: int) -> ShownRow:
    cells = {str(name): cell for name, cell in graded.cases.frame.iloc[row].items()}
    group = service.model._grader.input.group_column
    if service.intake.takes_images:
        title = str(cells["image"])
    else:
        title = f"{group} {cells[group]}" if group in cells else f"Case {row + 1}"
    fault, caution = (cells.get(name) for name in (ERROR_COLUMN, UNFAMILIAR_COLUMN))
    return ShownRow(title, cells, _text(fault), _text(caution))


def _text(cell: object) -> str:
    return cell if isinstance(cell, str) else ""


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


@cache
def _templates() -> jinja2.Environment:
    packages = ("stairwise._serve", "stairwise._explain", "stairwise._report")
    loader = jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, packages)))
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["counted"] = counted
    return templates
