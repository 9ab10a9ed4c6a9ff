"""The categorical baseline."""

from __future__ import annotations

from stairwise._ordinal.methods.base import Method
from stairwise._ordinal.methods.registry import register_method
from stairwise._ordinal.ops import Array, Ops


@register_method
class Softmax(Method):
    """One logit per level and cross-entropy, which ignores the order."""

    name = "softmax"

    def log_probabilities(self, ops: Ops, outputs: Array, num_levels: int) -> Array:
        return ops.log_softmax(outputs)
