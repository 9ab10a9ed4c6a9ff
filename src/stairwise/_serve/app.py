"""The routes of the server, and their OpenAPI description."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from stairwise import __version__, _limits
from stairwise._evaluation.predictions import ERROR_COLUMN, UNFAMILIAR_COLUMN
from stairwise._learners.passes import choose_device
from stairwise._model.grader import Grader
from stairwise._ordinal.visits import ENDINGS
from stairwise._report.wording import NOT_A_DEVICE
from stairwise._serve.access import Access, Gate
from stairwise._serve.answers import Answer, Service, as_json, draw_page, draw_results
from stairwise._serve.submission import FIELD_PREFIX, Intake, read_submission

Schema = dict[str, Any]
_FILE = {"type": "string", "format": "binary"}
_REFUSALS = {
    "400": "The body is malformed, or has too many parts.",
    "401": "The token is missing or wrong.",
    "403": "The Host or the Origin is not this server's.",
    "413": f"The body is over {_limits.REQUEST_BYTES // _limits.MEGABYTE} MB.",
    "415": "The body is neither JSON nor multipart.",
    "422": "No case could be graded.",
}


def make_app(
    grader: Grader,
    access: Access,
    decoder: str | None = None,
    device: str = "auto",
    *,
    grade_unfamiliar: bool = False,
) -> FastAPI:
    grader = replace(grader, known_cases=())  # No client may learn who was trained on.
    # Only the intake's own columns are vetted, so no other may be read as a file's path.
    grader = replace(grader, history=grader.history.model_copy(update={"aliases": []}))
    service = Service(
        grader,
        Intake.of(grader),
        grader.choose_decoder(decoder),
        str(choose_device(device)),
        grade_unfamiliar,
    )
    # Requests take turns on one thread: explanations put hooks on the shared network, and one
    # pass already uses every core.
    worker = ThreadPoolExecutor(1, thread_name_prefix="stairwise-grading")
    app = FastAPI(
        title="stairwise",
        version=__version__,
        description=NOT_A_DEVICE,
        # FastAPI's own pages load scripts from the network, and its telemetry could export errors.
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        exception_handlers={ClientDisconnect: _ignore_departure},
    )
    app.add_middleware(Gate, access=access)

    async def answer(
        request: Request, write: Callable[[Answer], Response], *, from_page: bool
    ) -> Response:
        submission = await read_submission(request, service.intake, from_page=from_page)
        return await asyncio.wrap_future(worker.submit(service.answer, submission, write))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return draw_page(service)

    @app.post("/results", include_in_schema=False)
    async def results(request: Request) -> Response:
        return await answer(request, partial(draw_results, service), from_page=True)

    @app.post("/predict", operation_id="predict", openapi_extra=_describe_predict(service))
    async def predict(request: Request) -> Response:
        """Grade cases. Each row of the answer has the columns that `stairwise predict` writes."""
        return await answer(request, as_json, from_page=False)

    @app.get("/health", operation_id="health")
    async def health() -> dict[str, Any]:
        """Say that the server is up, and what its model grades."""
        return {"status": "ok", "input": "+".join(grader.inputs.kinds), "levels": grader.levels}

    if access.token:
        _describe_token(app.openapi())
    return app


async def _ignore_departure(request: Request, error: Exception) -> Response:
    """A client that leaves in the middle of an upload is no error of the server's."""
    return Response(status_code=400)


def _describe_predict(service: Service) -> Schema:
    """Describe `POST /predict` for one model. FastAPI cannot infer a body that has two formats."""
    refusal = _as_json(_object({"detail": {"type": "string"}}, ["detail"]))
    responses = {
        status: {"description": text, "content": refusal} for status, text in _REFUSALS.items()
    }
    answer = {"rows": _array(_graded_row(service)), "warnings": _array({"type": "string"})}
    responses["200"] = {
        "description": f"A row per case. One that could not be read has {ERROR_COLUMN}.",
        "content": _as_json(_object(answer, ["rows"])),
    }
    body = {"required": True, "content": _bodies(service.intake)}
    return {"requestBody": body, "responses": responses}


def _describe_token(document: Schema) -> None:
    """Add to a whole OpenAPI document that every request needs the token."""
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    document.setdefault("components", {})["securitySchemes"] = schemes
    document["security"] = [{"token": []}]


def _bodies(intake: Intake) -> Schema:
    visits = {"file": _array(_FILE), "visits": _FILE} if intake.listed_in else {}
    if intake.takes_images:
        files = {"file": _array(_FILE)} | visits
        return {"multipart/form-data": {"schema": _object(files, ["file"])}}
    if intake.has_uploads:
        return {"multipart/form-data": {"schema": _one_case(intake, visits)}}
    cells = {field.column: {"type": ["string", "number", "null"]} for field in intake.fields}
    parts, lists = {"file": _FILE}, {"rows": _array(_object(cells, list(cells)))}
    if intake.takes_events:
        parts["events"] = _FILE
        lists["events"] = _array({"type": "object", "description": "Id, time, variable and value."})
    multipart = {"multipart/form-data": {"schema": _object(parts, list(parts))}}
    return _as_json(_object(lists, list(lists))) | multipart


def _one_case(intake: Intake, other_parts: Schema) -> Schema:
    forms: Schema = {"file": _FILE, "files": _array(_FILE)}
    parts = {
        f"{FIELD_PREFIX}{number}": forms.get(each.form, {"type": "string"}) | {"title": each.column}
        for number, each in enumerate(intake.fields)
    }
    events = {"events": _FILE} if intake.takes_events else {}
    return _object(parts | other_parts | events, list(events))


def _graded_row(service: Service) -> Schema:
    grader, number, reason = service.grader, ["number", "null"], ["string", "null"]
    columns: Schema = {}
    for target, levels in grader.levels.items():
        for ending in ("predicted", "low", "high"):
            columns[f"{target}_{ending}"] = {"enum": [*levels, None]}
        over_visits = ENDINGS if grader.visits else ()
        for ending in ("expected", *(f"p_{level}" for level in levels), *over_visits):
            columns[f"{target}_{ending}"] = {"type": number}
        if target in grader.operating_points:
            columns[f"{target}_flag"] = {"type": ["boolean", "null"]}
        if grader.decisions[target].fitted.referral:
            columns[f"{target}_refer"] = {"type": "boolean"}
    reasons = {name: {"type": reason} for name in (UNFAMILIAR_COLUMN, ERROR_COLUMN)}
    return _object(columns | reasons, list(columns))


def _object(properties: Schema, required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _as_json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
