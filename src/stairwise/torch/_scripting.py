"""The last layers of CORAL and the cumulative link, in the subset of Python that TorchScript reads.

TorchScript cannot compile the shared formulas, which dispatch on `Ops`. The tests compare the two.
"""

from __future__ import annotations

import torch
from torch import Tensor

from stairwise._errors import StairwiseError
from stairwise._ordinal.methods import Method
from stairwise._ordinal.methods.families.coral import Coral
from stairwise._ordinal.methods.families.link import CumulativeLink


def check_scriptable(method: Method) -> None:
    """Refuse a user's method that has parameters, or a formula for its outputs, of its own."""
    known = type(method) in (Coral, CumulativeLink)
    if not known and (type(method).outputs is not Method.outputs or method.parameters(2)):
        raise StairwiseError(
            f"TorchScript cannot compile the last layer of the method {method.name!r}. "
            "Use torch.export.export or torch.jit.trace."
        )


def shifted_scores(scores: Tensor, shifts: Tensor, widths: list[int]) -> Tensor:
    """Add each target's score (..., T) to its `widths` consecutive `shifts`."""
    if scores.dtype != torch.float64:
        scores = scores.float()
    parts = [scores[..., target, None] + own for target, own in enumerate(shifts.split(widths))]
    return torch.cat(parts, -1)


def link_thresholds(first: Tensor, root_gaps: Tensor, widths: list[int]) -> Tensor:
    """Compute the ordered thresholds of all targets, side by side."""
    if first.dtype != torch.float64:
        first, root_gaps = first.float(), root_gaps.float()
    gaps = (root_gaps * root_gaps).split([width - 1 for width in widths])
    parts = [torch.cat([first[target, None], own]).cumsum(0) for target, own in enumerate(gaps)]
    return torch.cat(parts)
