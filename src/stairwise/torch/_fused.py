"""A fast path for the CONDOR and CORAL losses in eager code on a CPU.

There, a loss costs what its many small operations cost, and `softplus` and `logcumsumexp` are
several times slower than `sigmoid` and `log`. While no logit is extreme, nothing underflows, so
the loss and its gradient can be had in one pass over probabilities. All else, and any second
derivative, goes to the general formulas, against which the tests hold these.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stairwise._ordinal.methods import Layout
from stairwise._ordinal.methods.families.condor import Condor
from stairwise._ordinal.methods.families.coral import Coral, IndependentThresholds
from stairwise._ordinal.methods.families.encodings import Progress
from stairwise.torch._ops import TORCH

# The product of two probabilities of exp(-40) is still a normal float32.
_REACH = 40.0
# Its table says, for each rank, which thresholds it is above.
_ANSWERS = Progress()

# From logits, true answers and the terms' weights (or None), all (labels, K-1): the
# log-likelihood of each term, and the gradient of their weighted sum.
Kernel = Callable[[Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor]]


def _condor(logits: Tensor, above: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    log_above = logits.sigmoid().log_().cumsum_(1)
    p_above = log_above.clamp(min=-_REACH).exp_()
    stop = logits.neg().sigmoid_()
    # P(Y<=k) as a sum of level probabilities keeps its digits where 1 - P(Y>k) would not.
    p_below = stop.clone()
    p_below[:, 1:].mul_(p_above[:, :-1])
    p_below.cumsum_(1)
    # The slope in log P(Y>k) is 1 where the answer is yes, and minus the odds where it is no.
    odds = p_above.div_(p_below)
    slopes = odds.addcmul_(odds, above, value=-1).sub_(above).neg_()
    if weights is not None:
        slopes *= weights
    gradient = slopes.flip(1).cumsum_(1).flip(1).mul_(stop)
    return p_below.log_().lerp_(log_above, above), gradient


def _marginal(logits: Tensor, above: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    signs = above.sub_(0.5).sign_()
    margins = logits * signs
    gradient = margins.neg().sigmoid_().mul_(signs)
    if weights is not None:
        gradient *= weights
    return margins.sigmoid_().log_(), gradient


_KERNELS: dict[type, Kernel] = {Condor: _condor, Coral: _marginal, IndependentThresholds: _marginal}


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        outputs: Tensor,
        compute: Callable[[Tensor], tuple[Tensor, Tensor, float]],
        general: Callable[[Tensor], Tensor],
    ) -> Tensor:
        total, gradient, ctx.scale = compute(outputs)
        ctx.save_for_backward(outputs, gradient)
        ctx.save_for_forward(outputs, gradient)
        ctx.general = general
        return total.mul_(ctx.scale)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        outputs, gradient = ctx.saved_tensors
        if torch.is_grad_enabled():
            loss = ctx.general(outputs)
            return torch.autograd.grad(loss, outputs, upstream, create_graph=True)[0], None, None
        return gradient * (upstream * ctx.scale), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return (ctx.saved_tensors[1] * tangent).sum() * ctx.scale


def mean_loss(
    layout: Layout, outputs: Tensor, ranks: Tensor, *, complete: bool, **weights: Any
) -> Tensor:
    """What `layout.loss` gives for outputs (N, width) and ranks (N, T), but sooner where it can.

    `complete` promises that no rank is missing.
    """

    def general(outputs: Tensor) -> Tensor:
        return layout.loss(TORCH, outputs, ranks, **weights)

    outputs = TORCH.widen(outputs)
    kernel = _KERNELS.get(type(layout.method))
    rows = weights["row_weights"]
    if kernel is None or (rows is not None and rows.requires_grad) or not _suits(layout, outputs):
        return general(outputs)

    def compute(outputs: Tensor) -> tuple[Tensor, Tensor, float]:
        num_levels = layout.num_levels[0]
        known, term_weights, divisor = ranks, None, float(ranks.numel())
        if not complete or any(given is not None for given in weights.values()):
            known, labels = layout.labels(TORCH, outputs, ranks, weights["class_weights"], rows)
            term_weights, divisor = labels.reshape(-1, 1), labels.sum().item() or 1.0
            if weights["threshold_weights"] is not None:
                thresholds = TORCH.cast(torch.stack(weights["threshold_weights"]), outputs)
                term_weights = (labels[..., None] * thresholds).flatten(0, 1)
        table = TORCH.table(_ANSWERS, num_levels, outputs)
        above = table.index_select(0, known.flatten())
        terms, gradient = kernel(outputs.reshape_as(above), above, term_weights)
        if term_weights is not None:
            terms *= term_weights
        return terms.sum(), gradient.reshape_as(outputs), -1 / divisor

    return _KnownGradient.apply(outputs, compute, general)


def _suits(layout: Layout, outputs: Tensor) -> bool:
    if not outputs.is_cpu or len(set(layout.num_levels)) > 1 or not outputs.numel():
        return False
    low, high = outputs.detach().aminmax()
    return low.item() >= -_REACH and high.item() <= _REACH
