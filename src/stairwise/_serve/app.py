"""The routes of the server."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from stairwise import __version__
from stairwise._model.model import Model
from stairwise._networks.passes import choose_device
from stairwise._report.glossary import NOT_A_DEVICE
from stairwise._serve.access import Access, Gate
from stairwise._serve.grading import Graded, Service, as_json
from stairwise._serve.intake import Intake
from stairwise._serve.openapi import describe_predict, describe_token
from stairwise._serve.page import draw_page, draw_results
from stairwise._serve.submission import read_submission


def make_app(
    model: Model, access: Access, decoder: str | None = None, device: str = "auto"
) -> FastAPI:
    grader = model._grader
    service = Service(
        model, Intake.of(grader), grader.choose_decoder(decoder), str(choose_device(device))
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

    async def answer(request: Request, write: Callable[[Graded], Response]) -> Response:
        submission = await read_submission(request, service.intake)
        return await asyncio.wrap_future(worker.submit(service.answer, submission, write))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return draw_page(service)

    @app.post("/results", include_in_schema=False)
    async def results(request: Request) -> Response:
        return await answer(request, partial(draw_results, service))

    @app.post("/predict", operation_id="predict", openapi_extra=describe_predict(service))
    async def predict(request: Request) -> Response:
        """Grade cases. Each row of the answer has the columns that `stairwise predict` writes."""
        return await answer(request, as_json)

    @app.get("/health", operation_id="health")
    async def health() -> dict[str, Any]:
        """Say that the server is up, and what its model grades."""
        return {"status": "ok", "input": grader.input.kind, "levels": grader.levels}

    if access.token:
        describe_token(app.openapi())
    return app


async def _ignore_departure(request: Request, error: Exception) -> Response:
    """A client that leaves in the middle of an upload is no error of the server's."""
    return Response(status_code=400)
