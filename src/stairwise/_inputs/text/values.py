"""A column of texts."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stairwise._inputs.base import Values
from stairwise._sheets.sheet import Sheet

NOTABLE_SHARE_OF_REPEATS = 0.01


@dataclass(frozen=True)
class TextValues(Values):
    texts: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.texts)

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(tuple(self.texts[row] for row in rows))

    @property
    def keys(self) -> list[str]:
        return [hashlib.sha256(text.encode()).hexdigest() for text in self.texts]

    def digest(self) -> str:
        return hashlib.sha256("".join(self.keys).encode()).hexdigest()

    def fingerprints(self) -> list[bytes]:
        return [hashlib.sha256(text.encode()).digest() if text else b"" for text in self.texts]

    def empty_warnings(self) -> list[str]:
        if empty := self.texts.count(""):
            return [f"{empty:,} of {len(self):,} texts are empty, and so say nothing of a grade."]
        return []

    def warnings_in_mix(self, targets: dict[str, np.ndarray]) -> list[str]:
        return self.empty_warnings()

    def warnings(self, targets: dict[str, np.ndarray]) -> list[str]:
        filled = [text for text in self.texts if text]
        repeats = len(filled) - len(set(filled))
        warnings = self.empty_warnings()
        if repeats > NOTABLE_SHARE_OF_REPEATS * len(self):
            warnings.append(
                f"{repeats:,} of {len(self):,} texts repeat another word for word. Copies on both "
                "sides of a split flatter the scores: drop them, or put them in one --group."
            )
        return warnings


def read_texts(sheet: Sheet, columns: Sequence[str]) -> TextValues:
    """Join each row's cells, a line for each. Any text is a valid input, the empty one too."""
    rows = zip(*map(sheet.cells, columns), strict=True)
    cells = ("\n".join(filter(None, row)) for row in rows)
    # Systems differ in how they store accents and line ends; the grade must not.
    return TextValues(
        tuple(unicodedata.normalize("NFC", cell).replace("\r\n", "\n").strip() for cell in cells)
    )
