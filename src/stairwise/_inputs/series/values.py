"""The events and static columns of each case."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stairwise._inputs.base import Values
from stairwise._inputs.table.values import TableValues

EVENT = np.dtype([("time", np.float32), ("variable", np.int32), ("value", np.float32)])


@dataclass(frozen=True)
class Events:
    """The events of all cases.

    Attributes:
        records: One `EVENT` each, sorted by case and then by time since the case's start.
        counts: The number of events of each case.
        variables: The names that the records' variable codes stand for.
        timestamps: Whether the times came from timestamps, and so are hours.
        notes: Warnings from reading, such as how many events were left out.
    """

    records: np.ndarray
    counts: np.ndarray
    variables: tuple[str, ...]
    timestamps: bool = False
    notes: tuple[str, ...] = ()

    @property
    def owners(self) -> np.ndarray:
        """The case of each event."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def select(self, rows: np.ndarray) -> Self:
        starts = np.cumsum(self.counts) - self.counts
        chosen = concatenated_ranges(starts[rows], self.counts[rows])
        return replace(self, records=self.records[chosen], counts=self.counts[rows])


@dataclass(frozen=True)
class SeriesValues(Values):
    """`static` has no columns unless the user named some."""

    events: Events
    static: TableValues

    def __len__(self) -> int:
        return len(self.static)

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(self.events.select(rows), self.static.select(rows))

    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.events.variables, self.static.digest())).encode())
        digest.update(self.events.counts.tobytes())
        digest.update(self.events.records.tobytes())
        return digest.hexdigest()

    def fingerprints(self) -> list[bytes]:
        # The variables' codes are left out, since they depend on the file's other variables.
        records = self.events.records
        by_case = np.split(
            np.c_[records["time"], records["value"]], np.cumsum(self.events.counts)[:-1]
        )
        return [hashlib.sha256(case.tobytes()).digest() if len(case) else b"" for case in by_case]

    def warnings(self, targets: dict[str, np.ndarray]) -> list[str]:
        return [*self.events.notes, *self.static.column_warnings(targets)]


def concatenated_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Join the ranges that have these starts and lengths.

    >>> concatenated_ranges(np.array([7, 2]), np.array([2, 3])).tolist()
    [7, 8, 2, 3, 4]
    """
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
