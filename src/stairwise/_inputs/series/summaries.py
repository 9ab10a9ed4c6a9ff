"""Each variable's course in a few numbers, for the learners that are not networks."""

from __future__ import annotations

import torch
from torch import Tensor

from stairwise._inputs.table.scaling import LIMIT

SUMMARIES = ("first", "last", "minimum", "maximum", "mean", "late mean", "count")


def summarise(scores: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    """Summarise squashed scores (rows, steps, variables) as (rows, variables, summaries).

    Summaries are in the variable's own units, and NaN where it was not measured. The late mean
    is that of the last quarter of the steps, and the count is that of the steps with a value.
    """
    seen = ~scores.isnan()
    count, so_far = seen.sum(dim=1), seen.cumsum(dim=1)
    summaries = [
        torch.where(seen & (so_far == 1), scores, 0).sum(dim=1),
        torch.where(seen & (so_far == count[:, None]), scores, 0).sum(dim=1),
        torch.where(seen, scores, LIMIT).amin(dim=1),
        torch.where(seen, scores, -LIMIT).amax(dim=1),
        scores.nanmean(dim=1),
        scores[:, 3 * scores.shape[1] // 4 :].nanmean(dim=1),
    ]
    squashed = torch.where(count[..., None] > 0, torch.stack(summaries, dim=-1), torch.nan)
    # Rounding makes equal measurements equal again, so that no tree splits on rounding errors.
    squashed = squashed.round(decimals=3).clamp(0.001 - LIMIT, LIMIT - 0.001)
    standard = squashed / (1 - (squashed / LIMIT) ** 2).sqrt()
    return torch.cat([centre[:, None] + spread[:, None] * standard, count[..., None]], dim=-1)
