"""A trained grader, and prediction from a sheet, an image or a folder."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stairwise import _progress
from stairwise._cohort.cohort import read_inputs
from stairwise._errors import Problems, StairwiseError
from stairwise._inputs.base import Inputs
from stairwise._inputs.table.values import find_words
from stairwise._model.parts import Parts
from stairwise._networks.passes import apply, choose_device
from stairwise._options import InputOptions
from stairwise._sheets.folders import is_image_name
from stairwise._sheets.sheet import read_sheet

log = logging.getLogger("stairwise")

ERROR_COLUMN = "stairwise_error"


class Model:
    """A trained grader, as `stairwise.fit` and `stairwise.load` return it."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    @property
    def levels(self) -> dict[str, list[str]]:
        """Each target's scale, lowest level first."""
        return self._parts.levels

    @property
    def method(self) -> str:
        return self._parts.layout.method.spec

    @property
    def decoder(self) -> str:
        """The decoder that `predict` uses unless it is given another."""
        return self._parts.decoder

    @property
    def decoders(self) -> list[str]:
        """All decoders that were fitted with the model."""
        return self._parts.decoders

    def __repr__(self) -> str:
        return f"Model(method={self.method!r}, decoder={self.decoder!r}, levels={self.levels})"

    def predict(
        self,
        source: str | os.PathLike[str] | pd.DataFrame,
        *,
        decoder: str | None = None,
        device: str = "auto",
        **options: Any,
    ) -> pd.DataFrame:
        """Grade a sheet, a DataFrame, an image or a folder of images.

        The result holds the input's columns and, for each target T, `T_predicted`,
        `T_p_<level>`, `T_low` and `T_high`. If some rows cannot be read, the others are still
        graded, and a column `stairwise_error` gives the reasons. `options` say where the
        inputs are, if not as in training: `root`, `image`, `events` and the like.
        """
        decoder = self._parts.choose_decoder(decoder)
        inputs = self._input_options(source, options)
        named = [name for name in (inputs.image, inputs.text, inputs.id) if name]
        sheet = read_sheet(source, [*named, *inputs.features], inputs)
        for note in sheet.notes:
            log.warning("%s", note)
        frame = source if isinstance(source, pd.DataFrame) else sheet.frame
        for name in (ERROR_COLUMN, *(f"{target}_predicted" for target in self._parts.scales)):
            if name in frame.columns:
                raise StairwiseError(
                    f"{sheet.name} has a column {name!r} already. Rename or remove it."
                )

        problems, backbone = Problems(), self._parts.backbone
        # With no cache, grading leaves no patient's pixels behind.
        found = read_inputs(sheet, inputs, problems, side=backbone.image_side, cache=None)
        for column in backbone.numeric_columns:
            find_words(sheet, column, inputs, problems)
        reasons = problems.drop_rows()
        problems.raise_any()
        good = np.setdiff1d(np.arange(len(frame)), list(reasons))
        outputs = self._outputs(found.select(good), device)

        graded = pd.DataFrame(self._columns(outputs, decoder), index=good).reindex(
            range(len(frame))
        )
        if reasons:
            graded[ERROR_COLUMN] = pd.Series(reasons)
            log.warning(
                "%d of %d rows could not be graded; the column %s says why. The first: %s",
                *(len(reasons), len(frame), ERROR_COLUMN, next(iter(reasons.values()))),
            )
        return pd.concat([frame, graded.set_axis(frame.index)], axis=1)

    def _input_options(self, source: Any, options: dict[str, Any]) -> InputOptions:
        trained = self._parts.inputs
        given = {name: value for name, value in options.items() if value is not None}
        for name in given.keys() & InputOptions.FIXED:
            raise StairwiseError(f"The option {name!r} is fixed when a model is trained.")
        path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
        if trained.image and path and (path.is_dir() or is_image_name(path)):
            given["image"] = "image"
        inputs = InputOptions.of(
            **{name: getattr(trained, name) for name in InputOptions.model_fields} | given
        )
        if inputs.kind != trained.kind:
            raise StairwiseError(f"This model grades {trained.kind} input, not {inputs.kind}.")
        if inputs.id and not inputs.events:
            raise StairwiseError("This model grades time series. Name their file with --events.")
        return inputs

    def _outputs(self, inputs: Inputs, device: str) -> np.ndarray:
        """Raw outputs as (trainings, rows, width)."""
        networks, chosen = self._parts.networks, choose_device(device)
        if not len(inputs):
            return np.zeros((1, 0, self._parts.layout.width), dtype=np.float32)
        source = self._parts.backbone.prepare(inputs, None)
        for note in source.notes:
            log.warning("%s", note)
        rows = np.arange(source.rows)
        with _progress.task("Grading", len(networks) * len(rows)) as advance:
            outputs = [apply(each.to(chosen), source, rows, chosen, advance) for each in networks]
        return np.concatenate(outputs)

    def _columns(self, outputs: np.ndarray, decoder: str) -> dict[str, np.ndarray]:
        columns = {}
        pieces = self._parts.layout.split(outputs)
        for (target, scale), piece in zip(self._parts.scales.items(), pieces, strict=True):
            decision, names = self._parts.decisions[target], np.array(scale.levels, dtype=object)
            probabilities, predicted = (
                decision.probabilities(piece),
                decision.decode(piece, decoder),
            )
            low, high = decision.interval(probabilities, predicted)
            columns[f"{target}_predicted"] = names[predicted]
            for level, column in zip(scale.levels, probabilities.T, strict=True):
                columns[f"{target}_p_{level}"] = column
            columns[f"{target}_low"], columns[f"{target}_high"] = names[low], names[high]
        return columns
