"""The columns that only the scoring reads: subgroups, and a second reader's grades."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from stairwise._cohort.labels import read_grades
from stairwise._cohort.subgroups import read_subgroups
from stairwise._errors import StairwiseError
from stairwise._inputs.base import Reading
from stairwise._options import ReviewOptions
from stairwise._ordinal.scale import Scale


class Reader(NamedTuple):
    """A reader's column, and its ranks, with -1 where the reader gave none."""

    column: str
    ranks: np.ndarray


@dataclass(frozen=True, eq=False)
class Annotations:
    """What is known of each case besides its input and labels. No model is trained on it.

    Attributes:
        subgroups: By column, each case's subgroup.
        readers: By target, the second reader.
        warnings: Doubts about these columns. They quote no cell.
    """

    subgroups: dict[str, pd.Categorical] = field(default_factory=dict)
    readers: dict[str, Reader] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def select(self, positions: np.ndarray) -> Annotations:
        subgroups = {column: each[positions] for column, each in self.subgroups.items()}
        readers = {
            target: Reader(reader.column, reader.ranks[positions])
            for target, reader in self.readers.items()
        }
        return Annotations(subgroups, readers, self.warnings)


def read_annotations(
    reading: Reading, options: ReviewOptions, scales: Mapping[str, Scale]
) -> Annotations:
    """Read every row of the sheet. A grade that is not on its scale goes to `reading.problems`."""
    sheet = reading.sheet
    if options.reader and len(options.reader) != len(scales):
        raise StairwiseError(
            f"--reader needs one column per target, in the order {', '.join(scales)}. "
            f"It names: {', '.join(options.reader)}."
        )
    subgroups, readers, warnings = {}, {}, []
    for column in dict.fromkeys(map(sheet.column, options.by)):
        subgroups[column], notes = read_subgroups(sheet, column, reading.options)
        warnings += notes
    for name, (target, scale) in zip(options.reader, scales.items(), strict=False):
        ranks = read_grades(sheet, name, scale, reading.problems, reading.options.missing)
        readers[target] = Reader(sheet.column(name), ranks)
    return Annotations(subgroups, readers, tuple(warnings))
