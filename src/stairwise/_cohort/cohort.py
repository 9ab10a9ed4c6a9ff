"""The cases that are trained on or scored."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stairwise._inputs.base import NO_VALUES, Values
from stairwise._ordinal.scale import Scale


@dataclass(frozen=True, eq=False)
class Cohort:
    """Labels, groups and inputs. A "position" anywhere in the code is an index into these cases.

    Attributes:
        rows: Each case's data row in its sheet, counted from 0.
        scales: Each target's scale.
        ranks: The labels, shaped (cases, targets), with -1 where there is none.
        groups: Each case's group, as text.
        values: Each case's input. A cohort that is only scored needs none.
    """

    rows: np.ndarray
    scales: dict[str, Scale]
    ranks: np.ndarray
    groups: np.ndarray
    values: Values = NO_VALUES

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def num_levels(self) -> tuple[int, ...]:
        return tuple(map(len, self.scales.values()))

    @property
    def labels(self) -> dict[str, np.ndarray]:
        """Each target's ranks."""
        return dict(zip(self.scales, self.ranks.T, strict=True))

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
        )
