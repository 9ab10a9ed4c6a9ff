"""Everything in a model, as training hands it to saving, prediction and export."""

from __future__ import annotations

from dataclasses import dataclass

from stairwise._errors import unknown
from stairwise._inputs.base import Input
from stairwise._learners.base import Predictor
from stairwise._options import SheetOptions
from stairwise._ordinal.decision import Decision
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
    """

    input: Input
    sheet_options: SheetOptions
    learner: str
    predictor: Predictor
    scales: dict[str, Scale]
    decisions: dict[str, Decision]
    decoder: str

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
