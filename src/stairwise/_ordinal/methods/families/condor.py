"""Methods whose k-th output is the logit of P(Y>k | Y>=k), so that P(Y>k) can never rise."""

from __future__ import annotations

import math

from stairwise._ordinal.methods.base import ThresholdMethod
from stairwise._ordinal.methods.ranges import log_sum_within
from stairwise._ordinal.methods.registry import register_method
from stairwise._ordinal.ops import Array, Ops


class Conditional(ThresholdMethod):
    """The base of methods with outputs z (..., K-1) and P(Y>k) = prod_{j<=k} sigmoid(z_j)."""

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
    """Conditional logits, with cross-entropy on each P(Y>k).

    Outputs z are (..., K-1), and S_k = P(Y>k) = prod_{j<=k} sigmoid(z_j). The loss of rank y is

        -sum_k ([y>k] * log S_k + [y<=k] * log(1 - S_k)).

    Reference: Jenkinson, Khezeli, Oliver, Kalantari and Klee, arXiv 2110.07470.
    """

    name = "condor"

    def threshold_losses(self, ops: Ops, outputs: Array, above: Array) -> Array:
        log_above = ops.cumsum(ops.log_sigmoid(outputs))
        # log P(Y=k) is log P(Y>k) minus the logit. Summing these avoids computing 1 - P(Y>k).
        log_below = ops.logcumsumexp(log_above - outputs)
        return -(above * log_above + (1 - above) * log_below)


class ConditionalLikelihood(Conditional):
    """The base of methods that train conditional logits on the negative log-likelihood."""

    def threshold_losses(self, ops: Ops, outputs: Array, above: Array) -> Array:
        terms = ops.softplus(outputs * (1 - 2 * above))
        # A threshold counts only for the rows that passed the one before it.
        return ops.concat([terms[..., :1], terms[..., 1:] * above[..., :-1]])

    def range_terms(
        self, ops: Ops, outputs: Array, low: Array, high: Array, num_levels: int
    ) -> Array:
        # P(low<=Y<=high) is P(Y>=low) times P(Y<=high | Y>=low). The first factor has a term for
        # each threshold below the range, and the second is the term of the threshold above it.
        thresholds = ops.arange(num_levels - 1, low)
        above = ops.cast(thresholds < low[..., None], outputs)
        log_pass = ops.log_sigmoid(outputs)
        log_passed = ops.cumsum(log_pass * (1 - above))
        log_reached = ops.concat([0 * log_passed[..., :1], log_passed[..., :-1]])
        log_stop = log_sum_within(ops, log_reached + ops.log_sigmoid(-outputs), low, high)
        return -ops.where(thresholds == high[..., None], log_stop[..., None], log_pass * above)


@register_method
class CondorLikelihood(ConditionalLikelihood):
    """Conditional logits, with the negative log-likelihood of the level.

    Outputs z are (..., K-1), and P(Y>k) = prod_{j<=k} sigmoid(z_j). The loss of true rank y is
    -log P(Y=y).

    Reference: Jenkinson, Khezeli, Oliver, Kalantari and Klee, arXiv 2110.07470.
    """

    name = "condor-nll"


@register_method
class Corn(ConditionalLikelihood):
    """The same likelihood as condor-nll, averaged over the thresholds that rows reach.

    Outputs are (..., K-1). The loss of a batch is the sum of -log P(Y=y) over its labels, divided
    by the sum of min(y + 1, K - 1). For a range of levels, y in that divisor is its lowest rank.

    Reference: Shi, Cao and Raschka, Pattern Analysis and Applications, 2023.
    """

    name = "corn"

    def _denominator_terms(self, ops: Ops, ranks: Array, like: Array, num_levels: int) -> Array:
        return ops.cast(ops.minimum(ranks + 1, num_levels - 1), like)
