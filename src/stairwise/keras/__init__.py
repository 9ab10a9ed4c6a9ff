"""Ordinal heads, losses and metrics for Keras 3, on any backend.

Import this module before loading a saved model that uses them.
"""

from stairwise._errors import require as _require

_require("keras", extra="keras", purpose="stairwise.keras")

from stairwise.keras._head import OrdinalHead  # noqa: E402
from stairwise.keras._loss import OrdinalLoss  # noqa: E402
from stairwise.keras._metrics import (  # noqa: E402
    Accuracy,
    EarthMoversDistance,
    Kappa,
    MeanAbsoluteError,
)

__all__ = [
    "Accuracy",
    "EarthMoversDistance",
    "Kappa",
    "MeanAbsoluteError",
    "OrdinalHead",
    "OrdinalLoss",
]
