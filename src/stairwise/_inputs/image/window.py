"""The window of a CT image: the range of Hounsfield units that is shown from black to white."""

from __future__ import annotations

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from stairwise._options.base import Accepts

NAMED_WINDOWS = {
    "lung": (-600, 1500),
    "soft-tissue": (50, 400),
    "bone": (400, 1800),
    "brain": (40, 80),
}


class Window(NamedTuple):
    center: float
    width: float

    @classmethod
    def parse(cls, text: str) -> Window:
        """Read a name, or a centre and a width.

        >>> Window.parse("lung") == Window.parse("-600, 1500")
        True
        """
        try:
            center, width = NAMED_WINDOWS.get(text) or map(float, text.split(","))
        except ValueError:
            center = width = math.nan
        if not (math.isfinite(center) and 0 < width < math.inf):
            raise ValueError(
                "give a centre and a positive width, as in --window=-600,1500, or one of "
                + ", ".join(NAMED_WINDOWS)
            )
        return cls(float(center), float(width))

    @classmethod
    def spanning(cls, low: float, high: float) -> Window:
        return cls((low + high) / 2, high - low or 1)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Map values to brightness from 0 to 1."""
        return np.clip((values - self.center) / self.width + 0.5, 0, 1)


def _as_window(value: Any) -> str:
    is_pair = isinstance(value, list | tuple)
    text = ",".join(map(str, value)) if is_pair else str(value).strip().lower()
    return "{:.10g},{:.10g}".format(*Window.parse(text))


WindowText = Annotated[str, BeforeValidator(_as_window), Accepts("str | Sequence[float]")]
