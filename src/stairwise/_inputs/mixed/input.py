"""Several kinds of input as one. It has the options of all of them, and passes its work on."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import create_model, model_validator

from stairwise._errors import StairwiseError
from stairwise._inputs.base import Backbone, Input, Reading, Values
from stairwise._inputs.mixed.values import MixedValues
from stairwise._options import Mode, flag
from stairwise._sheets.sheet import Sheet

if TYPE_CHECKING:
    from torch import nn

    from stairwise._inputs.encoder import Encoder

KIND_SEPARATOR = "+"
_FROM_THE_FIRST = (
    "selector",
    "default_backbone",
    "default_methods",
    "modes",
    "pretrained",
    "guessable",
)
_FROM_ALL = ("column_options", "list_options", "path_options", "fixed_options", "encoder_options")


class MixedInput(Input):
    """The base of the classes that `mix_of` makes."""

    noun = "case"
    classes: ClassVar[tuple[type[Input], ...]]

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            self.parts()
        except StairwiseError as error:
            raise ValueError(str(error)) from None
        return self

    @classmethod
    def part_classes(cls) -> tuple[type[Input], ...]:
        return cls.classes

    def parts(self) -> list[Input]:
        return [each.pick(dict(self)) for each in self.classes]

    def with_parts(self, parts: Sequence[Input]) -> Self:
        return self.of(**{name: value for part in parts for name, value in part})

    @classmethod
    def applicable_options(cls, mode: Mode) -> set[str]:
        return {name for each in cls.classes for name in each.applicable_options(mode)}

    @property
    def source(self) -> str:
        *others, last = (part.source for part in self.parts())
        return f"{', '.join(others)} and {last}"

    @property
    def group_column(self) -> str | None:
        return next(filter(None, (part.group_column for part in self.parts())), None)

    def columns(self) -> dict[str, str]:
        return {name: option for part in self.parts() for name, option in part.columns().items()}

    def in_sheet(self, sheet: Sheet, taken: Collection[str]) -> Self:
        spelled: list[Input] = []
        used: dict[str, str] = {}
        for part in self.parts():
            spelled.append(part.in_sheet(sheet, {*taken, *used}))
            for column, option in spelled[-1].columns().items():
                if used.get(column, "bag") != "bag":
                    raise StairwiseError(
                        f"{column!r} is {flag(used[column])}, so it cannot also be {flag(option)}."
                    )
                used[column] = option
        return self.with_parts(spelled)

    def pooled(self, reading: Reading, shared: Sequence[str] = ()) -> Reading:
        first, *others = self.parts()
        columns = [column for part in others for column in part.columns()]
        return first.pooled(reading, [*shared, *columns])

    def as_trained(self, reading: Reading, encoder: Encoder) -> Reading:
        return self.parts()[0].as_trained(reading, encoder.parts()[0])

    def read(self, reading: Reading, groups: np.ndarray, mode: Mode) -> MixedValues:
        reading = replace(reading, is_mixed=True)
        return MixedValues(tuple(part.read(reading, groups, mode) for part in self.parts()))

    def read_new(self, reading: Reading, encoder: Encoder) -> MixedValues:
        reading = replace(reading, is_mixed=True)
        pairs = zip(self.parts(), encoder.parts(), strict=True)
        return MixedValues(tuple(part.read_new(reading, own) for part, own in pairs))

    def backbone(self, name: str, training: Values, mode: Mode) -> Backbone:
        raise TypeError("Each input of a mix has backbones of its own.")

    @classmethod
    def restore(cls, config: dict[str, Any], module: nn.Module | None) -> Encoder:
        """`config` may leave out some of the inputs."""
        from stairwise._inputs.mixed.encoder import MixedEncoder

        stored = config["parts"]
        classes = [each for each in cls.classes if each.kind in stored]
        return MixedEncoder(
            {each.kind: each.restore(stored[each.kind], module) for each in classes}
        )

    def measure(
        self, values: Values, encoder: Encoder, cache: Path | None
    ) -> dict[str, np.ndarray]:
        measurements: dict[str, np.ndarray] = {}
        for index, part in enumerate(self.parts()):
            measurements |= part.measure(values.parts()[index], encoder.parts()[index], cache)
        return measurements

    def describe(self, mode: Mode) -> str:
        return " ".join(filter(None, (part.describe(mode) for part in self.parts())))


@cache
def mix_of(*classes: type[Input]) -> type[Input]:
    """Make the class of these kinds together. The first of them sets a study's defaults."""
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for each in classes
        for name, field in each.model_fields.items()
    }
    mix = create_model("MixedInput", __base__=MixedInput, **fields)
    mix.classes, mix.kind = classes, KIND_SEPARATOR.join(each.kind for each in classes)
    for name in _FROM_THE_FIRST:
        setattr(mix, name, getattr(classes[0], name))
    for name in _FROM_ALL:
        setattr(mix, name, tuple(option for each in classes for option in getattr(each, name)))
    return mix
