"""The categorical baseline."""

from __future__ import annotations

from stairwise._ordinal.methods.base import SoftmaxMethod
from stairwise._ordinal.methods.registry import register_method


@register_method
class Softmax(SoftmaxMethod):
    """One logit per level and cross-entropy, which ignores the order.

    Outputs z are (..., K), p = softmax(z), and the loss of true rank y is -log p_y.
    """

    name = "softmax"
