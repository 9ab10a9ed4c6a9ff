"""The scikit-learn interface."""

from stairwise._estimator.classifier import OrdinalClassifier
from stairwise._estimator.scorers import kappa_scorer

__all__ = ["OrdinalClassifier", "kappa_scorer"]
