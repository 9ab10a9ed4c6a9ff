"""Everything in a model, as training hands it to saving, prediction and export."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from stairwise._errors import unknown
from stairwise._evaluation.predictions import ModelPredictions
from stairwise._inputs.base import Input, Values
from stairwise._learners.base import Predictor
from stairwise._model.familiarity import Familiarity
from stairwise._model.history import History
from stairwise._networks.passes import choose_device
from stairwise._options import SheetOptions
from stairwise._ordinal.decision_rules import DecisionRules
from stairwise._ordinal.operating_point import OperatingPoint
from stairwise._ordinal.scale import Scale


@dataclass(frozen=True)
class Grader:
    """The inside of a `Model`.

    Attributes:
        input: The kind of input and its columns.
        sheet_options: How the training sheet wrote its numbers and dates.
        learner: The name of the learner that made the predictor, and that can restore it.
        predictor: Turns inputs into raw outputs.
        scales: Each target's scale.
        decisions: For each target, what turns raw outputs into probabilities and a level.
        decoder: The default decoder.
        operating_points: By target, the threshold of its flag, if it has one.
        history: What it was trained on, and how it did in its test.
        familiarity: What its training cases looked like.
    """

    input: Input
    sheet_options: SheetOptions
    learner: str
    predictor: Predictor
    scales: dict[str, Scale]
    decisions: dict[str, DecisionRules]
    decoder: str
    operating_points: dict[str, OperatingPoint]
    history: History
    familiarity: Familiarity = field(default_factory=Familiarity)

    @property
    def levels(self) -> dict[str, list[str]]:
        return {target: list(scale.levels) for target, scale in self.scales.items()}

    @property
    def decoders(self) -> list[str]:
        first, *others = self.decisions.values()
        return [name for name in first.decoders if all(name in other.decoders for other in others)]

    def choose_decoder(self, name: str | None) -> str:
        name = name or self.decoder
        if name not in self.decoders:
            raise unknown("decoder in this model called", name, self.decoders)
        return name

    def outputs(self, values: Values, device: str) -> dict[str, np.ndarray]:
        """Compute each target's raw outputs, shaped (members, cases, width)."""
        layout, chosen = self.predictor.layout, choose_device(device)
        empty = np.zeros((1, 0, layout.width))
        outputs = self.predictor.outputs(values, chosen) if len(values) else empty
        return dict(zip(self.scales, layout.split(outputs), strict=True))

    def judged_outputs(
        self, values: Values, device: str
    ) -> tuple[dict[str, np.ndarray], list[str]]:
        """Compute `outputs` and, in the same pass, why each case is unfamiliar, or ""."""
        with self.familiarity.judging(self.input, values, self.predictor.encoder) as reasons:
            return self.outputs(values, device), reasons

    def decode(
        self, outputs: Mapping[str, np.ndarray], decoders: Sequence[str], *, members: bool = False
    ) -> dict[str, ModelPredictions]:
        """Turn some targets' raw outputs into grades, ranges and flags."""
        predictions = {}
        for target, own in outputs.items():
            decoded = ModelPredictions.decode(
                self.decisions[target], own, decoders, members=members
            )
            predictions[target] = decoded.flagged(self.operating_points.get(target))
        return predictions
