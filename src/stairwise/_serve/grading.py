"""Grade a submission, and leave nothing of it on the disk or in the log."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
from fastapi import Response
from fastapi.responses import JSONResponse
from pydantic_core import to_json

from stairwise._errors import SHOWN_OF_EACH_KIND, StairwiseError
from stairwise._model.grades import ERROR_COLUMN
from stairwise._model.model import GradedCases, Model
from stairwise._serve.intake import Intake
from stairwise._serve.submission import Submission

log = logging.getLogger("stairwise")


class Graded(NamedTuple):
    """A submission's grades, its warnings, and a folder that is deleted after the answer."""

    cases: GradedCases
    warnings: list[str]
    folder: Path


@dataclass(frozen=True)
class Service:
    """A model with the settings that it is served with."""

    model: Model
    intake: Intake
    decoder: str
    device: str

    def answer(self, submission: Submission, write: Callable[[Graded], Response]) -> Response:
        """Grade the cases, and `write` the answer while their files still exist.

        A refusal is returned and not raised, because a traceback would keep those files alive.
        """
        with TemporaryDirectory(prefix="stairwise-") as folder, _held_warnings() as warnings:
            try:
                source, options = submission.open(self.intake, Path(folder))
                cases = self.model._grade_cases(source, self.decoder, self.device, options)
                if not len(cases.rows):
                    faults = cases.frame[ERROR_COLUMN].head(SHOWN_OF_EACH_KIND)
                    raise StairwiseError("\n".join(faults))
                return write(Graded(cases, list(warnings), Path(folder)))
            except StairwiseError as error:
                return JSONResponse({"detail": str(error).replace(folder + os.sep, "")}, 422)


def as_json(graded: Graded) -> Response:
    body: dict[str, object] = {"rows": _records(graded.cases.frame)}
    if graded.warnings:
        body["warnings"] = graded.warnings
    content = to_json(body, inf_nan_mode="null", bytes_mode="base64", fallback=str)
    return Response(content, media_type="application/json")


def _records(frame: pd.DataFrame) -> list[dict]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


@contextmanager
def _held_warnings() -> Iterator[list[str]]:
    """Keep this thread's warnings for the answer. They can quote a cell or a file's name."""
    thread, warnings = threading.get_ident(), []

    def hold(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.WARNING:
            warnings.append(record.getMessage())
        return record.thread != thread

    log.addFilter(hold)
    try:
        yield warnings
    finally:
        log.removeFilter(hold)
