"""An operating point: the risk from which a case is flagged as "at least this level"."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from stairwise._errors import StairwiseError
from stairwise._ordinal.ops import NUMPY, Array, Ops

Aim = Literal["sensitivity", "specificity"]
# A threshold that must flag nobody lies this far above 1, so that float32 can tell them apart.
_MARGIN = 1e-6


class OperatingPoint(BaseModel):
    """Flags the cases whose P(rank >= `rank`) is at least `threshold`.

    The threshold was chosen so that the metric `aim` reached `value` on held-out cases.

    Example:
        >>> risk = np.array([0.1, 0.3, 0.5, 0.9])
        >>> probabilities, ranks = np.c_[1 - risk, risk], np.array([0, 1, 0, 1])
        >>> point = OperatingPoint.fit(probabilities, ranks, rank=1, aim="sensitivity", value=0.9)
        >>> point.threshold, point.flags(probabilities).tolist()
        (0.2, [False, True, True, True])
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rank: int = Field(ge=1)
    aim: Aim
    value: float = Field(gt=0, le=1)
    threshold: float = Field(ge=0)

    @classmethod
    def fit(
        cls,
        probabilities: np.ndarray,
        ranks: np.ndarray,
        *,
        rank: int,
        aim: Aim,
        value: float,
        level: str | None = None,
    ) -> OperatingPoint:
        """Choose the threshold that meets the aim on these cases and is best on the other metric.

        The threshold lies midway between two neighbouring risks, so that rounding cannot change
        a flag and a saved model holds no patient's score.

        Args:
            probabilities: Held-out level probabilities, (rows, levels).
            ranks: The true ranks. A rank of -1 is skipped.
            rank: The lowest rank that counts as positive.
            aim: The metric to guarantee on these cases.
            value: The least acceptable value of that metric.
            level: The name of `rank`, for error messages.

        Raises:
            StairwiseError: If the cases are all positive or all negative.
        """
        if not 0 < value <= 1:
            raise StairwiseError(f"--{aim} is {value}. Give a share above 0 and at most 1.")
        known = ranks >= 0
        risk, positive = _risk(NUMPY, probabilities[known], rank), ranks[known] >= rank
        if positive.all() or not positive.any():
            side = "below" if positive.any() else "at or above"
            name = f"rank {rank}" if level is None else f"the level {level!r}"
            raise StairwiseError(
                f"No operating point can be chosen: none of the {len(risk):,} held-out cases is "
                f"{side} {name}. Choose another level with --flag-from, or add such cases."
            )
        risk = risk.astype(float)
        if aim == "sensitivity":
            lowest_flagged = -_order_statistic(-risk[positive], value)
            highest_cleared = risk[risk < lowest_flagged].max(initial=0.0)
        else:
            highest_cleared = _order_statistic(risk[~positive], value)
            ceiling = max(1.0, highest_cleared + 2 * _MARGIN)
            lowest_flagged = risk[risk > highest_cleared].min(initial=ceiling)
        # The midpoint of two adjacent floats can round down to the lower one.
        least = np.nextafter(highest_cleared, lowest_flagged)
        threshold = max((highest_cleared + lowest_flagged) / 2, least)
        return cls(rank=rank, aim=aim, value=value, threshold=float(threshold))

    def flags(self, probabilities: Array, ops: Ops = NUMPY) -> Array:
        """Flag each row of level probabilities (..., levels), as booleans (...)."""
        return _risk(ops, probabilities, self.rank) >= self.threshold


def _risk(ops: Ops, probabilities: Array, rank: int) -> Array:
    return ops.sum(probabilities[..., rank:])


def _order_statistic(values: np.ndarray, share: float) -> float:
    """Find the least of `values` that at least `share` of them do not exceed."""
    # Round before the ceiling, because 0.07 * 100 is slightly above 7 in floating point.
    needed = max(1, math.ceil(round(share * len(values), 9)))
    return float(np.sort(values)[needed - 1])
