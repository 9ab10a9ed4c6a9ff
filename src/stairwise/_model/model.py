"""A trained grader: its grades, its features and its networks."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd
import torch
from torch import nn

from stairwise._cohort.labels import read_groups
from stairwise._errors import Problems, StairwiseError
from stairwise._evaluation.predictions import ModelPredictions
from stairwise._inputs.base import Values
from stairwise._inputs.encoder import PerCase
from stairwise._inputs.registry import prediction_options
from stairwise._keywords import PredictKeywords
from stairwise._learners.base import Predictor
from stairwise._learners.classical import OnCovariates
from stairwise._model.familiarity import unfamiliar_column, warn_of_unfamiliar
from stairwise._model.grader import Grader
from stairwise._model.grades import ERROR_COLUMN, UNFAMILIAR_COLUMN, grade_columns, join_grades
from stairwise._model.module import ModelModule
from stairwise._model.new_cases import Cases, open_new_cases, own_group_column, read_every_case
from stairwise._model.overlap import HELD_OUT, find_overlap
from stairwise._networks.passes import apply, choose_device
from stairwise._options.base import without_none
from stairwise._options.help import documents
from stairwise._sheets.sheet import Sheet
from stairwise._threads import within_quota

log = logging.getLogger("stairwise")


class GradedCases(NamedTuple):
    """What `predict` returns, and the values, positions and sheet rows of the readable cases."""

    frame: pd.DataFrame
    values: Values
    rows: np.ndarray
    lines: np.ndarray


class Model:
    """A trained grader. `stairwise.fit` and `stairwise.load` return one.

    Example:
        >>> model = stairwise.fit(sheet, features="dose", target="grade", epochs=5, out="model")
        >>> model.levels
        {'grade': ['0', '1', '2']}
    """

    def __init__(self, grader: Grader, folder: Path | None = None) -> None:
        self._grader, self._folder = grader, folder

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
        source: Cases,
        *,
        decoder: str | None = None,
        device: str = "auto",
        **options: Unpack[PredictKeywords],
    ) -> pd.DataFrame:
        """Grade new cases.

        Args:
            source: A sheet or a DataFrame. An image model also takes a folder, or one image or a
                list of them, each a path, a PIL image, an array, a file's bytes or an open file.
                A text model also takes a list of texts.
            decoder: One of `decoders`, in place of the model's default.
            device: "cpu", "cuda", "cuda:1" or "mps". "auto" takes the best one present.
            **options: Where the inputs are and how to read them, if not as in training.

        Returns:
            The input's columns and, for each target T, `T_predicted`, `T_p_<level>`, `T_low`,
            `T_high`, the mean rank `T_expected` and, with an operating point, `T_flag`. Levels are
            given by name, as text. `stairwise_unfamiliar` is missing, or says why the case is
            unlike the training cases. If some rows cannot be read, the others
            are still graded, and a column `stairwise_error` gives the reasons. The rows of a bag
            become one.

        Example:
            >>> model = stairwise.fit(sheet, features="dose", target="grade", out="model")
            >>> model.predict(pd.DataFrame({"dose": [0.2, 2.8]}))["grade_predicted"].tolist()
            ['0', '2']
        """
        return self._grade_cases(source, decoder, device, options).frame

    @documents(prediction_options())
    def embed(
        self, source: Cases, *, device: str = "auto", **options: Unpack[PredictKeywords]
    ) -> np.ndarray:
        """Compute the features that the model's head reads.

        A model with several networks gives the features of the first. One with none, such as
        boosting, gives the columns that it reads, with NaN where a value is missing. A case of
        several images gives their mean, and several inputs stand side by side.

        Args:
            source: The cases, as for `predict`. One that cannot be read is an error.
            device: "cpu", "cuda", "cuda:1" or "mps". "auto" takes the best one present.
            **options: Where the inputs are and how to read them, if not as in training.

        Returns:
            A float32 array shaped (cases, features).

        Example:
            >>> model = stairwise.load(study_folder / "model")
            >>> len(model.embed(pd.DataFrame({"dose": [0.2, 2.8]})))
            2
        """
        chosen, values = choose_device(device), read_every_case(self._grader, source, options)
        inputs = zip(self._grader.predictor.parts(), values.parts(), strict=True)
        return np.hstack([_features(predictor, own, chosen) for predictor, own in inputs])

    def module(self) -> ModelModule:
        """Copy the model as a PyTorch module, which can be trained or hooked without changing it.

        Returns:
            A module in evaluation mode. Its `prepare(source)` reads cases as `predict` does, and
            gives a tuple of tensors. Called on those, it gives each target's probabilities.

        Example:
            >>> module = stairwise.load(study_folder / "model").module()
            >>> batch = module.prepare(pd.DataFrame({"dose": [0.2, 2.8]}))
            >>> module(*batch)["grade"].argmax(dim=1).tolist()
            [0, 2]
        """
        return ModelModule(self._grader)

    def _grade_cases(
        self,
        source: Cases,
        decoder: str | None,
        device: str,
        options: PredictKeywords,
    ) -> GradedCases:
        grader = self._grader
        decoder = grader.choose_decoder(decoder)
        input, reading = open_new_cases(grader, source, without_none(options))
        reading = input.pooled(reading)
        sheet = reading.sheet
        for note in sheet.notes:
            log.warning("%s", note)
        frame = source if isinstance(source, pd.DataFrame) else sheet.typed
        if sheet.owners is not None:
            frame = sheet.typed.iloc[sheet.cases].reset_index(drop=True)
        for name in frame.columns.intersection(_reserved_columns(grader)):
            raise StairwiseError(
                f"{sheet.name} has a column {name!r} already. Rename or remove it."
            )

        values = input.read_new(reading, grader.predictor.encoder)
        errors = reading.problems.drop_rows()
        reading.problems.raise_any()
        rows = np.setdiff1d(sheet.cases, list(errors))
        values, good = values.select(rows), np.searchsorted(sheet.cases, rows)
        self._warn_of_training_cases(sheet, values, rows)
        outputs, reasons = grader.judged_outputs(values, device)
        warn_of_unfamiliar(reasons, grader.input.noun)
        predictions = grader.decode(outputs, [decoder])
        _note_unlikely_grades(predictions, decoder)
        graded = grade_columns(predictions, grader.scales).set_axis(good).reindex(range(len(frame)))
        graded[UNFAMILIAR_COLUMN] = unfamiliar_column(reasons).set_axis(good)
        if errors:
            graded[ERROR_COLUMN] = pd.Series(errors).set_axis(
                np.searchsorted(sheet.cases, list(errors))
            )
            log.warning(
                "%d of %d rows could not be graded; the column %s says why. The first: %s",
                len(errors),
                len(frame),
                ERROR_COLUMN,
                next(iter(errors.values())),
            )
        return GradedCases(join_grades(frame, graded), values, good, sheet.lines[rows])

    def _warn_of_training_cases(self, sheet: Sheet, values: Values, rows: np.ndarray) -> None:
        group = own_group_column(self._grader, sheet)
        ids = read_groups(sheet, group, Problems())[rows] if group else None
        overlap = find_overlap(self._grader, self._folder, values, ids)
        if len(overlap.cases):
            log.warning(
                "%s Do not score them. %s", overlap.describe(self._grader.input.noun), HELD_OUT
            )


@within_quota()
def _features(predictor: Predictor, values: Values, device: torch.device) -> np.ndarray:
    network = predictor.network()
    encoder = predictor.encoder if network is None else network.backbone
    module = OnCovariates(encoder, nn.Identity()) if network is None else PerCase(encoder)
    prepared = encoder.prepare(values, None)
    for note in prepared.notes:
        log.warning("%s", note)
    return apply(module.to(device), prepared, np.arange(prepared.rows), device).numpy()


def _reserved_columns(grader: Grader) -> list[str]:
    """List the columns that a sheet must not have, since a reader could take them for grades."""
    names = [ERROR_COLUMN]
    for target, levels in grader.levels.items():
        endings = ["predicted", "low", "high", *(f"p_{level}" for level in levels)]
        names += [f"{target}_{ending}" for ending in endings]
    return names


def _note_unlikely_grades(predictions: Mapping[str, ModelPredictions], decoder: str) -> None:
    differs = [own.ranks[0, 0] != own.probabilities[0].argmax(1) for own in predictions.values()]
    if count := np.count_nonzero(differs):
        log.info(
            "%d of %d grades are not the likeliest level, because the decoder %s aims at another "
            "metric than accuracy. --decoder mode gives the likeliest level.",
            count,
            np.size(differs),
            decoder,
        )
