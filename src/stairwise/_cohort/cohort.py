"""The cases that are trained on or scored."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stairwise._cohort.readings import Readings
from stairwise._inputs.base import NO_VALUES, Values
from stairwise._ordinal.scale import Scale


@dataclass(frozen=True, eq=False)
class Cohort:
    """Labels, groups and inputs. A "position" anywhere in the code is an index into these cases.

    Attributes:
        rows: Each case's data row in its sheet, counted from 0.
        scales: Each target's scale.
        ranks: The labels that are scored, shaped (cases, targets), with -1 where there is none.
        groups: Each case's group, as text.
        values: Each case's input. A cohort that is only scored needs none.
        readings: The labels that are trained on, if there are several readers or any ranges.
    """

    rows: np.ndarray
    scales: dict[str, Scale]
    ranks: np.ndarray
    groups: np.ndarray
    values: Values = NO_VALUES
    readings: Readings | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def num_levels(self) -> tuple[int, ...]:
        return tuple(map(len, self.scales.values()))

    @property
    def labels(self) -> dict[str, np.ndarray]:
        """Each target's ranks."""
        return dict(zip(self.scales, self.ranks.T, strict=True))

    @property
    def training_labels(self) -> np.ndarray:
        """The ranks or the readings, in the form that a `Layout`'s loss takes."""
        return self.ranks if self.readings is None else self.readings.for_loss()

    def ends(self, target: int) -> np.ndarray:
        """Return the lowest and highest rank of each reading: (cases, readers, 2)."""
        if self.readings is None:
            return self.ranks[:, target, None, None].repeat(2, axis=-1)
        return self.readings.ends[:, target]

    def level_counts(self) -> dict[str, list[int]]:
        """Count each target's cases at each level."""
        return {
            target: np.bincount(ranks[ranks >= 0], minlength=len(self.scales[target])).tolist()
            for target, ranks in self.labels.items()
        }

    def select(self, positions: np.ndarray) -> Cohort:
        return Cohort(
            self.rows[positions],
            self.scales,
            self.ranks[positions],
            self.groups[positions],
            self.values.select(positions),
            self.readings and self.readings.select(positions),
        )
