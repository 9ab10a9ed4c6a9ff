"""The squared earth mover's distance."""

from __future__ import annotations

from stairwise._ordinal.methods.base import SoftmaxMethod, ThresholdMethod
from stairwise._ordinal.methods.registry import register_method
from stairwise._ordinal.ops import Array, Ops


@register_method
class SquaredEmd(SoftmaxMethod, ThresholdMethod):
    """A softmax, with the squared error of each P(Y>k).

    Outputs z are (..., K) and p = softmax(z). The loss of true rank y is

        sum_k (P(Y>k) - [y>k])^2.

    Reference: Hou, Yu and Samaras, arXiv 1611.05916.
    """

    name = "squared-emd"
    default_decoder = "mode"

    def width(self, num_levels: int) -> int:
        return num_levels

    def threshold_losses(self, ops: Ops, outputs: Array, above: Array) -> Array:
        errors = ops.cumsum(ops.softmax(outputs))[..., :-1] - (1 - above)
        return errors * errors
