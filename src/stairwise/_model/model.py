"""A trained grader, and prediction from a sheet, an image or a folder."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from stairwise._errors import StairwiseError
from stairwise._evaluation.predictions import ModelPredictions
from stairwise._inputs.base import Input, Reading, Values
from stairwise._inputs.registry import INPUTS, prediction_options
from stairwise._keywords import PredictKeywords
from stairwise._model.grader import Grader
from stairwise._networks.passes import choose_device
from stairwise._options import SheetOptions
from stairwise._options.base import PathLike, refuse_unknown, warn_unused, without_none
from stairwise._options.help import documents
from stairwise._sheets.sheet import read_sheet

log = logging.getLogger("stairwise")

ERROR_COLUMN = "stairwise_error"


class Model:
    """A trained grader. `stairwise.fit` and `stairwise.load` return one.

    Example:
        >>> model = stairwise.fit(sheet, features="dose", target="grade", epochs=5, out="model")
        >>> model.levels
        {'grade': ['0', '1', '2']}
    """

    def __init__(self, grader: Grader) -> None:
        self._grader = grader

    @property
    def levels(self) -> dict[str, list[str]]:
        """Each target's scale, lowest level first."""
        return self._grader.levels

    @property
    def method(self) -> str:
        """The method that was trained, with any settings that differ from its defaults."""
        return self._grader.predictor.layout.method.spec

    @property
    def decoder(self) -> str:
        """The decoder that `predict` uses unless it is given another."""
        return self._grader.decoder

    @property
    def decoders(self) -> list[str]:
        """All decoders that were fitted with the model."""
        return self._grader.decoders

    def __repr__(self) -> str:
        return f"Model(method={self.method!r}, decoder={self.decoder!r}, levels={self.levels})"

    @documents(prediction_options())
    def predict(
        self,
        source: PathLike | pd.DataFrame,
        *,
        decoder: str | None = None,
        device: str = "auto",
        **options: Unpack[PredictKeywords],
    ) -> pd.DataFrame:
        """Grade new cases.

        Args:
            source: A sheet, a DataFrame, an image or a folder of images.
            decoder: One of `decoders`, in place of the model's default.
            device: "cpu", "cuda", "cuda:1" or "mps". "auto" takes the best one present.
            **options: Where the inputs are and how to read them, if not as in training.

        Returns:
            The input's columns and, for each target T, `T_predicted`, `T_p_<level>`, `T_low` and
            `T_high`. Levels are given by name, as text. If some rows cannot be read, the others
            are still graded, and a column `stairwise_error` gives the reasons.

        Example:
            >>> model = stairwise.fit(sheet, features="dose", target="grade", out="model")
            >>> model.predict(pd.DataFrame({"dose": [0.2, 2.8]}))["grade_predicted"].tolist()
            ['0', '2']
        """
        grader, given = self._grader, without_none(options)
        decoder = grader.choose_decoder(decoder)
        input, sheet_options = _new_input(grader.input, source, given), SheetOptions.pick(given)
        sheet = read_sheet(
            source, list(input.columns()), sheet_options, remembered=grader.sheet_options
        )
        for note in sheet.notes:
            log.warning("%s", note)
        frame = source if isinstance(source, pd.DataFrame) else sheet.typed
        new_columns = [*self._grade(None, decoder, device), ERROR_COLUMN]
        for name in frame.columns.intersection(new_columns):
            raise StairwiseError(
                f"{sheet.name} has a column {name!r} already. Rename or remove it."
            )

        # With no cache, grading leaves no patient's pixels behind.
        reading = Reading(sheet, sheet_options)
        values = input.read_new(reading, grader.predictor.encoder)
        errors = reading.problems.drop_rows()
        reading.problems.raise_any()
        good = np.setdiff1d(np.arange(len(frame)), list(errors))
        columns = self._grade(values.select(good), decoder, device)
        graded = pd.DataFrame(columns, index=good).reindex(range(len(frame)))
        if errors:
            graded[ERROR_COLUMN] = pd.Series(errors)
            log.warning(
                "%d of %d rows could not be graded; the column %s says why. The first: %s",
                len(errors),
                len(frame),
                ERROR_COLUMN,
                next(iter(errors.values())),
            )
        return pd.concat([frame, graded.set_axis(frame.index)], axis=1)

    def _grade(self, values: Values | None, decoder: str, device: str) -> dict[str, np.ndarray]:
        """Return the new columns. Without values they are empty, which still gives their names."""
        grader, layout = self._grader, self._grader.predictor.layout
        chosen = choose_device(device)
        outputs = np.zeros((1, 0, layout.width))
        if values:
            outputs = grader.predictor.outputs(values, chosen)
        columns: dict[str, np.ndarray] = {}
        for (target, scale), own in zip(grader.scales.items(), layout.split(outputs), strict=True):
            predictions = ModelPredictions.decode(
                grader.decisions[target], own, [decoder], members=False
            )
            columns |= predictions.columns(target, scale)
        return columns


def _new_input(trained: Input, source: PathLike | pd.DataFrame, given: dict[str, Any]) -> Input:
    """Return the model's input, with the columns and paths that the caller names."""
    for cls in INPUTS.values():
        for name in given.keys() & cls.fixed_options:
            raise StairwiseError(f"The option {name!r} is fixed when a model is trained.")
        if cls.selector in given and cls.kind != trained.kind:
            raise StairwiseError(f"This model grades {trained.kind} input, not {cls.kind}.")
    refuse_unknown(given, {each.name: each for each in prediction_options()})
    if isinstance(source, str | os.PathLike):
        implied = trained.implied_options(Path(source).expanduser())
        given = given | {name: implied[name] for name in implied.keys() & trained.column_options}
    own = type(trained).model_fields.keys()
    warn_unused(given.keys() - own - SheetOptions.model_fields.keys(), f"to {trained.kind} input")
    return trained.replace(**{name: given[name] for name in given.keys() & own})
