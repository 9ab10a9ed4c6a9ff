"""Methods whose k-th output is the logit of P(Y>k) itself, so that thresholds may cross."""

from __future__ import annotations

import numpy as np

from stairwise._ordinal.methods.base import ThresholdMethod
from stairwise._ordinal.methods.cumulative import log_differences
from stairwise._ordinal.methods.registry import register_method
from stairwise._ordinal.ops import Array, Ops


class Marginal(ThresholdMethod):
    """The base of methods with outputs z (..., K-1) and P(Y>k) = sigmoid(z_k).

    Where thresholds cross, level probabilities use the running minimum of z.
    """

    def threshold_losses(self, ops: Ops, outputs: Array, above: Array) -> Array:
        return ops.softplus(outputs * (1 - 2 * above))

    def log_probabilities(self, ops: Ops, outputs: Array, num_levels: int) -> Array:
        logits = ops.cummin(outputs)
        return log_differences(ops, ops.log_sigmoid(-logits), ops.log_sigmoid(logits))

    def _decode(self, ops: Ops, outputs: Array, num_levels: int, decoder: str) -> Array:
        if decoder != "median":
            return super()._decode(ops, outputs, num_levels, decoder)
        return ops.count(outputs > 0)


@register_method
class IndependentThresholds(Marginal):
    """An independent logit for each P(Y>k), with cross-entropy on each.

    Outputs z are (..., K-1), and S_k = P(Y>k) = sigmoid(z_k). The loss of true rank y is

        -sum_k ([y>k] * log S_k + [y<=k] * log(1 - S_k)).

    Reference: Niu, Zhou, Wang, Gao and Hua, CVPR 2016.
    """

    name = "or-cnn"


@register_method
class Coral(Marginal):
    """One shared score plus a bias for each P(Y>k), with cross-entropy on each.

    The linear layer gives one score f, and the outputs (..., K-1) are z_k = f + b_k with learned
    biases b. With S_k = P(Y>k) = sigmoid(z_k), the loss of true rank y is

        -sum_k ([y>k] * log S_k + [y<=k] * log(1 - S_k)).

    Reference: Cao, Mirjalili and Raschka, Pattern Recognition Letters, 2020.
    """

    name = "coral"
    linear_bias = False

    def linear_width(self, num_levels: int) -> int:
        return 1

    def parameters(self, num_levels: int) -> dict[str, np.ndarray]:
        # Spaced so that a score of zero makes all levels equally likely.
        below = np.arange(1, num_levels)
        return {"biases": np.log((num_levels - below) / below)}

    def outputs(self, ops: Ops, projected: Array, parameters: dict[str, Array]) -> Array:
        return projected + parameters["biases"]
