"""Describe `POST /predict` for one model. FastAPI cannot infer a body that has two formats."""

from __future__ import annotations

from typing import Any

from stairwise import _limits
from stairwise._model.grades import ERROR_COLUMN, UNFAMILIAR_COLUMN
from stairwise._serve.grading import Service
from stairwise._serve.intake import Intake
from stairwise._serve.submission import FIELD_PREFIX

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


def describe_predict(service: Service) -> Schema:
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


def describe_token(document: Schema) -> None:
    """Add to a whole OpenAPI document that every request needs the token."""
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    document.setdefault("components", {})["securitySchemes"] = schemes
    document["security"] = [{"token": []}]


def _bodies(intake: Intake) -> Schema:
    if intake.takes_images:
        return {"multipart/form-data": {"schema": _object({"file": _array(_FILE)}, ["file"])}}
    if intake.has_uploads:
        return {"multipart/form-data": {"schema": _one_case(intake)}}
    cells = {field.column: {"type": ["string", "number", "null"]} for field in intake.fields}
    parts, lists = {"file": _FILE}, {"rows": _array(_object(cells, list(cells)))}
    if intake.takes_events:
        parts["events"] = _FILE
        lists["events"] = _array({"type": "object", "description": "Id, time, variable and value."})
    multipart = {"multipart/form-data": {"schema": _object(parts, list(parts))}}
    return _as_json(_object(lists, list(lists))) | multipart


def _one_case(intake: Intake) -> Schema:
    forms: Schema = {"file": _FILE, "files": _array(_FILE)}
    parts = {
        f"{FIELD_PREFIX}{number}": forms.get(each.form, {"type": "string"}) | {"title": each.column}
        for number, each in enumerate(intake.fields)
    }
    events = {"events": _FILE} if intake.takes_events else {}
    return _object(parts | events, list(events))


def _graded_row(service: Service) -> Schema:
    grader, number, reason = service.model._grader, ["number", "null"], ["string", "null"]
    columns: Schema = {}
    for target, levels in grader.levels.items():
        for ending in ("predicted", "low", "high"):
            columns[f"{target}_{ending}"] = {"enum": [*levels, None]}
        for ending in ("expected", *(f"p_{level}" for level in levels)):
            columns[f"{target}_{ending}"] = {"type": number}
        if target in grader.operating_points:
            columns[f"{target}_flag"] = {"type": ["boolean", "null"]}
    reasons = {name: {"type": reason} for name in (UNFAMILIAR_COLUMN, ERROR_COLUMN)}
    return _object(columns | reasons, list(columns))


def _object(properties: Schema, required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _as_json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
