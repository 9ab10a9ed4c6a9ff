"""The values of cases that have several kinds of input."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from stairwise._inputs.base import Preview, Values


@dataclass(frozen=True, eq=False)
class MixedValues(Values):
    """The first input identifies a case: an equal image is a copy, whatever the columns say."""

    by_input: tuple[Values, ...]

    def __len__(self) -> int:
        return len(self.by_input[0])

    def parts(self) -> tuple[Values, ...]:
        return self.by_input

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(tuple(each.select(rows) for each in self.by_input))

    def digest(self) -> str:
        digests = ",".join(each.digest() for each in self.by_input)
        return hashlib.sha256(digests.encode()).hexdigest()

    def identities(self) -> np.ndarray | None:
        return self.by_input[0].identities()

    def fingerprints(self) -> list[bytes]:
        return self.by_input[0].fingerprints()

    def may_coincide(self) -> bool:
        return self.by_input[0].may_coincide()

    def warnings(self, targets: dict[str, np.ndarray]) -> list[str]:
        first, *others = self.by_input
        beside = [warning for each in others for warning in each.warnings_in_mix(targets)]
        return first.warnings(targets) + beside

    def preview(self, position: int) -> Preview | None:
        return self.by_input[0].preview(position)
