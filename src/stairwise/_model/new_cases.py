"""Open new cases, in a sheet or in memory, in the way that a trained model needs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from PIL import Image

from stairwise._errors import StairwiseError
from stairwise._inputs.base import Input, Reading, Values
from stairwise._inputs.registry import INPUTS, prediction_options
from stairwise._model.grader import Grader
from stairwise._options import SheetOptions
from stairwise._options.base import PathLike, refuse_unknown, warn_unused, without_none
from stairwise._sheets.sheet import Sheet, read_sheet

Case = PathLike | Image.Image | ArrayLike | bytes | IO[bytes]
Cases = pd.DataFrame | Case | Sequence[Case]


def open_new_cases(
    grader: Grader,
    source: Cases,
    options: Mapping[str, Any],
    other_columns: Sequence[str] = (),
    patient_pattern: str | None = None,
) -> tuple[Input, Reading]:
    """Return the model's input with the caller's columns and paths, and the opened sheet.

    The reading has no cache, so that grading leaves no patient's pixels behind.
    """
    input, sheet_options = _new_input(grader.input, source, options), SheetOptions.pick(options)
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        input, reading = input.open_list(_as_list(source))
        return input, input.as_trained(reading, grader.predictor.encoder)
    input, sheet = input.open_sheet(
        lambda input: read_sheet(
            source,
            [*input.columns(), *other_columns],
            sheet_options,
            remembered=grader.sheet_options,
            patient_pattern=patient_pattern,
        )
    )
    return input, input.as_trained(Reading(sheet, sheet_options), grader.predictor.encoder)


def read_every_case(grader: Grader, source: Cases, options: Mapping[str, Any]) -> Values:
    """Read new cases for a result that has no place for a faulty row's reason."""
    input, reading = open_new_cases(grader, source, without_none(options))
    reading = input.pooled(reading)
    values = input.read_new(reading, grader.predictor.encoder)
    reading.problems.raise_any()
    return values.select(reading.sheet.cases)


def own_group_column(grader: Grader, sheet: Sheet) -> str | None:
    """Return the column that held the patient in training, if this sheet has it too."""
    group = grader.history.group
    return group if group and sheet.has(group) else None


def _as_list(source: object) -> list[object]:
    is_column = isinstance(source, np.ndarray) and source.ndim == 1 and source.dtype.kind in "OU"
    if not (is_column or isinstance(source, list | tuple | pd.Series)):
        return [source]
    if cases := list(cast(Sequence[object], source)):
        return cases
    raise StairwiseError("The list is empty, so there is nothing to grade.")


def _new_input(trained: Input, source: Cases, given: Mapping[str, Any]) -> Input:
    for cls in INPUTS.values():
        for name in given.keys() & cls.fixed_options:
            raise StairwiseError(f"The option {name!r} is fixed when a model is trained.")
        if cls.selector in given and cls.selector not in type(trained).model_fields:
            raise StairwiseError(f"This model grades {trained.kind} input, not {cls.kind}.")
    refuse_unknown(given, {each.name: each for each in prediction_options()})
    own = type(trained).model_fields.keys()
    warn_unused(given.keys() - own - SheetOptions.model_fields.keys(), f"to {trained.kind} input")
    changes = {name: given[name] for name in given.keys() & own}
    if isinstance(source, str | os.PathLike):
        implied = trained.implied_options(Path(source).expanduser())
        changes |= {name: implied[name] for name in implied.keys() & trained.column_options}
    return trained.replace(**changes)
