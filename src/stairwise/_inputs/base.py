"""What a reader makes of a sheet's rows, whatever their kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Self

import numpy as np


class Inputs(ABC):
    """One input per row. Small enough to send to a worker: large data stays in files."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def select(self, rows: np.ndarray) -> Self:
        """The inputs at these positions."""

    @abstractmethod
    def digest(self) -> str:
        """A hash of the content, by which a resumed study notices changed data."""

    def warnings(self, targets: dict[str, np.ndarray]) -> list[str]:
        """Doubts about these inputs, given each target's ranks. They quote no patient's data."""
        return []
