"""Methods whose k-th output is the logit of P(Y>k | Y>=k), so that P(Y>k) can never rise.

CONDOR: Jenkinson, Khezeli, Oliver, Kalantari and Klee, arXiv 2110.07470.
CORN: Shi, Cao and Raschka, Pattern Analysis and Applications, 2023.
"""

from __future__ import annotations

import math

from stairwise._ordinal.methods.base import ThresholdMethod
from stairwise._ordinal.methods.registry import register_method
from stairwise._ordinal.ops import Array, Ops


class Conditional(ThresholdMethod):
    def log_probabilities(self, ops: Ops, outputs: Array, num_levels: int) -> Array:
        log_above = ops.cumsum(ops.log_sigmoid(outputs))
        log_stop = ops.log_sigmoid(-outputs)
        inner = log_above[..., :-1] + log_stop[..., 1:]
        return ops.concat([log_stop[..., :1], inner, log_above[..., -1:]])

    def _decode(self, ops: Ops, outputs: Array, num_levels: int, decoder: str) -> Array:
        if decoder != "median":
            return super()._decode(ops, outputs, num_levels, decoder)
        return ops.count(ops.cumsum(ops.softplus(-outputs)) < math.log(2))


@register_method
class Condor(Conditional):
    """Conditional logits, with cross-entropy on each P(Y>k)."""

    name = "condor"

    def threshold_losses(self, ops: Ops, outputs: Array, above: Array) -> Array:
        log_above = ops.cumsum(ops.log_sigmoid(outputs))
        # log P(Y=k) is log P(Y>k) minus the logit. Summing these never forms 1 - P(Y>k).
        log_below = ops.logcumsumexp(log_above - outputs)
        return -(above * log_above + (1 - above) * log_below)


@register_method
class CondorLikelihood(Conditional):
    """Conditional logits, with the negative log-likelihood of the level."""

    name = "condor-nll"

    def threshold_losses(self, ops: Ops, outputs: Array, above: Array) -> Array:
        terms = ops.softplus(outputs * (1 - 2 * above))
        # A threshold counts only for the rows that passed the one before it.
        return ops.concat([terms[..., :1], terms[..., 1:] * above[..., :-1]])


@register_method
class Corn(CondorLikelihood):
    """The same likelihood as condor-nll, averaged over the thresholds that rows reach."""

    name = "corn"

    def _label_sizes(self, ops: Ops, ranks: Array, like: Array, num_levels: int) -> Array:
        return ops.cast(ops.minimum(ranks + 1, num_levels - 1), like)
