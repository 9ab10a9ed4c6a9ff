"""The squared earth mover's distance: Hou, Yu and Samaras, arXiv 1611.05916."""

from __future__ import annotations

from stairwise._ordinal.methods.base import ThresholdMethod
from stairwise._ordinal.methods.registry import register_method
from stairwise._ordinal.ops import Array, Ops


@register_method
class SquaredEmd(ThresholdMethod):
    """A softmax, with the squared error of each P(Y>k)."""

    name = "squared-emd"
    default_decoder = "mode"

    def width(self, num_levels: int) -> int:
        return num_levels

    def log_probabilities(self, ops: Ops, outputs: Array, num_levels: int) -> Array:
        return ops.log_softmax(outputs)

    def threshold_losses(self, ops: Ops, outputs: Array, above: Array) -> Array:
        errors = ops.cumsum(ops.softmax(outputs))[..., :-1] - (1 - above)
        return errors * errors
