"""Grade a submission, answer in JSON or HTML, and leave nothing of it on disk or in the log."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from fastapi import Response
from fastapi.responses import HTMLResponse, JSONResponse
from markupsafe import Markup, escape
from pydantic_core import to_json

from stairwise import _limits
from stairwise._errors import SHOWN_OF_EACH_KIND, StairwiseError, without_options
from stairwise._evaluation.predictions import ERROR_COLUMN, GRADES, UNFAMILIAR_COLUMN
from stairwise._explain.cases import explain_cases
from stairwise._explain.rows import ShownRow, shown_rows
from stairwise._model.grader import Grader
from stairwise._model.grades import Graded, grade
from stairwise._notes import Note, warning_texts
from stairwise._report.templating import TEMPLATES
from stairwise._report.wording import named_targets
from stairwise._scratch import temporary_folder
from stairwise._serve.access import too_large
from stairwise._serve.submission import FIELD_PREFIX, Intake, Submission
from stairwise._serve.wording import renamer, without_place
from stairwise._sheets.writing import write_sheet

DRAWN_CASES = 10
LISTED_ROWS = 200
NAMED_CASES = 10
# The page says these things beside each case that they concern.
SHOWN_BY_CASE = ("unfamiliar", "ungraded-rows", "empty-cells")
# This would tell any client whether a patient was among the training cases.
PRIVATE_NOTE = "training-cases"
STYLESHEETS = (
    "_report/templates/style.css",
    "_explain/templates/evidence.css",
    "_explain/templates/explanations.css",
    "_serve/templates/serve.css",
)


class Answer(NamedTuple):
    """A submission's grades, the sender's `names` for its files, and the folder that has them."""

    submission: Submission
    graded: Graded
    names: dict[str, str]
    folder: Path


@dataclass(frozen=True)
class Service:
    """A model with the settings that it is served with."""

    grader: Grader
    intake: Intake
    decoder: str
    device: str
    grade_unfamiliar: bool = False

    def answer(self, submission: Submission, write: Callable[[Answer], Response]) -> Response:
        """Grade the cases, and `write` the answer while their files still exist.

        A refusal is returned and not raised, because a traceback would keep those files alive.
        """
        with temporary_folder() as folder, without_options():
            names = {f"{folder}{os.sep}": ""}
            try:
                source, options, own_names = submission.open(self.intake, folder)
                names |= own_names
                graded = grade(
                    self.grader,
                    source,
                    self.decoder,
                    self.device,
                    options,
                    grade_unfamiliar=self.grade_unfamiliar,
                )
                if not len(graded.cases):
                    faults = graded.frame[ERROR_COLUMN].head(SHOWN_OF_EACH_KIND)
                    if submission.is_form:
                        raise StairwiseError(without_place(faults.iloc[0], _places(graded, 0)))
                    raise StairwiseError("\n".join(faults))
                return write(Answer(submission, self._reworded(graded, names), names, Path(folder)))
            except StairwiseError as error:
                return JSONResponse({"detail": renamer(names)(str(error))}, 422)

    def _reworded(self, graded: Graded, names: dict[str, str]) -> Graded:
        """Name files as their sender does, and leave out what is not for a client."""
        rename, frame = renamer(names), graded.frame.copy()
        uploads = [each.column for each in self.intake.fields if each.is_upload]
        for column in frame.columns.intersection([*uploads, *self.intake.listed_in]):
            frame[column] = frame[column].map(rename, na_action="ignore")
        if ERROR_COLUMN in frame:
            frame[ERROR_COLUMN] = frame[ERROR_COLUMN].map(rename, na_action="ignore")
        notes = [note for note in graded.notes if note.code != PRIVATE_NOTE]
        notes = [replace(note, text=rename(note.text)) for note in notes]
        return graded._replace(frame=frame, notes=notes)


def _places(graded: Graded, position: int) -> list[str]:
    """Name the rows of a case as its faults do. A file that came without a sheet keeps its name."""
    sheet, first = graded.sheet, graded.sheet.cases[position]
    rows = [first] if sheet.owners is None else np.flatnonzero(sheet.owners == first)
    return [] if sheet.is_listing else [sheet.where(int(row)) for row in rows]


def as_json(answer: Answer) -> Response:
    body: dict[str, object] = {"rows": _records(answer.graded.frame)}
    if warnings := warning_texts(answer.graded.notes):
        body["warnings"] = warnings
    content = to_json(body, inf_nan_mode="null", bytes_mode="base64", fallback=str)
    return Response(content, media_type="application/json")


def _records(frame: pd.DataFrame) -> list[dict]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


class Group(NamedTuple):
    """How many rows are of one kind, and the first of them."""

    size: int
    rows: list[ShownRow]


def draw_page(service: Service) -> HTMLResponse:
    """Draw the one page. Its policy allows its own style and script, by their hashes."""
    grader = service.grader
    style = "\n".join(TEMPLATES.get_template(name).render() for name in STYLESHEETS)
    script = TEMPLATES.get_template("_serve/templates/serve.js").render()
    html = TEMPLATES.get_template("_serve/templates/serve.html").render(
        style=style,
        script=script,
        graded=named_targets(list(grader.scales)),
        grader=grader,
        method=grader.predictor.name,
        decoder=service.decoder,
        intake=service.intake,
        prefix=FIELD_PREFIX,
        limits=_limits,
        too_large=too_large(),
    )
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


def draw_results(service: Service, answer: Answer) -> JSONResponse:
    """Answer the page's script with the results as HTML, and with their sheet in base64."""
    graded, frame = answer.graded, answer.graded.frame
    has_grade = frame[[f"{target}_predicted" for target in service.grader.scales]].notna()
    is_graded = has_grade.any(axis=1).to_numpy()
    is_unfamiliar = is_graded & frame[UNFAMILIAR_COLUMN].notna().to_numpy()
    # Grades that must not be trusted come first, and then the cases that have none.
    order = np.lexsort([is_graded, ~is_unfamiliar])
    sent = answer.submission
    numbered = not (service.intake.takes_images or sent.is_form or sent.visits)

    rename = renamer(answer.names)

    def rows(positions: np.ndarray) -> list[ShownRow]:
        return [
            row._replace(fault=without_place(row.fault, map(rename, _places(graded, row.position))))
            for row in shown_rows(service.grader, graded, positions.tolist(), numbered=numbered)
        ]

    def group(is_member: np.ndarray) -> Group:
        return Group(int(is_member.sum()), rows(np.flatnonzero(is_member)[:NAMED_CASES]))

    drawn = order[is_graded[order]][:DRAWN_CASES]
    explanations = _explanations(service, answer, drawn)
    html = TEMPLATES.get_template("_serve/templates/results.html").render(
        targets=list(service.grader.scales),
        total=len(frame),
        unfamiliar=group(is_unfamiliar),
        ungraded=group(~is_graded),
        warnings=warning_texts(note for note in graded.notes if note.code not in SHOWN_BY_CASE),
        rows=rows(order[:LISTED_ROWS]),
        cases=rows(drawn if len(frame) > 1 else order),
        explanations=explanations,
    )
    write_sheet(frame, answer.folder / GRADES, for_excel=True)
    sheet = base64.b64encode((answer.folder / GRADES).read_bytes()).decode()
    return JSONResponse({"html": html, "sheet": sheet})


def _explanations(
    service: Service, answer: Answer, drawn: np.ndarray
) -> dict[int, dict[str, Markup]]:
    """Draw these rows' evidence, by target. There is none where the model can give none."""
    graded, evidence = answer.graded, {row: dict[str, Markup]() for row in drawn.tolist()}
    if not evidence:
        return {}
    rename = renamer({own: escape(name) for own, name in answer.names.items()})
    cases = graded.cases.select(np.searchsorted(graded.positions, drawn))
    try:
        explanations = explain_cases(service.grader, cases, service.device)
        for own, explanation in zip(evidence.values(), explanations, strict=True):
            own |= {name: Markup(rename(explanation.html(name))) for name in explanation.targets}
    except StairwiseError as error:
        graded.notes.append(Note("unexplained", str(error)))
    return evidence


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
