"""The forms that an explanation takes. They hold numbers and plain text, and no markup.

A weight is the effect of one part of the input on a target's expected rank, in levels. It is
positive if the part speaks for a higher level. The first axis of all weights is the target.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

Record = dict[str, str | float]


@dataclass(frozen=True, eq=False)
class Evidence(ABC):
    """The weights of the parts of one input of one case.

    Attributes:
        form: The name of its macro in the page's template, and of the file of its numbers.
        weights: Shaped (targets, parts), or (targets, height, width) for a map.
        method: How the weights were found, as a sentence for the reader.
    """

    form: ClassVar[str]

    weights: np.ndarray
    method: str

    @abstractmethod
    def parts(self) -> list[Record]:
        """Describe each part, as a line of a sheet. A map has none: it is stored as an array."""


@dataclass(frozen=True, eq=False)
class HeatMap(Evidence):
    """Square maps that span the whole upright image, and the image as a small PNG file."""

    form = "maps"

    name: str
    png: bytes

    def parts(self) -> list[Record]:
        return []


class Member(NamedTuple):
    """One image of a case. `view` is "" if there is only one kind."""

    image: str
    view: str
    attention: float


@dataclass(frozen=True, eq=False)
class Members(Evidence):
    """The views, pictures or slices of one case, in their order."""

    form = "images"

    members: list[Member]

    def parts(self) -> list[Record]:
        return [member._asdict() for member in self.members]


@dataclass(frozen=True, eq=False)
class Words(Evidence):
    """A text, and the start and end of each part. The model reads nothing after the last one."""

    form = "words"

    text: str
    spans: list[tuple[int, int]]

    def parts(self) -> list[Record]:
        return [
            {"words": self.text[start:end], "start": start, "end": end} for start, end in self.spans
        ]


class Cell(NamedTuple):
    """A column's value in one case, and the value that it is compared with. "" is missing."""

    column: str
    value: str
    reference: str


@dataclass(frozen=True, eq=False)
class Columns(Evidence):
    """The cells of one row."""

    form = "columns"

    cells: list[Cell]

    def parts(self) -> list[Record]:
        return [cell._asdict() for cell in self.cells]


class Measured(NamedTuple):
    """The measurements of one variable in one period: how many there are, and their mean."""

    variable: str
    period: int
    measurements: int
    mean: float


@dataclass(frozen=True, eq=False)
class Timeline(Evidence):
    """Variables over time. Period `i` runs from `edges[i]` to `edges[i + 1]`."""

    form = "timelines"

    measured: list[Measured]
    edges: list[float]
    in_hours: bool

    def parts(self) -> list[Record]:
        return [
            {
                "variable": each.variable,
                "from": self.edges[each.period],
                "to": self.edges[each.period + 1],
                "measurements": each.measurements,
                "mean": each.mean,
            }
            for each in self.measured
        ]
