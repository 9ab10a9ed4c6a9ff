"""The built-in methods that are not networks. Each names the learner that trains it."""

from stairwise._ordinal.methods.learner_method import LearnerMethod
from stairwise._ordinal.methods.registry import register_method


@register_method
class ProportionalOdds(LearnerMethod):
    """Ordinal logistic regression, with a ridge penalty that validation chooses."""

    name = learner = "proportional-odds"


@register_method
class Boosting(LearnerMethod):
    """Gradient-boosted trees, whose size and number validation chooses."""

    name = learner = "boosting"


@register_method
class Blend(LearnerMethod):
    """A weighted average of a few of the study's other models."""

    name = learner = "blend"
