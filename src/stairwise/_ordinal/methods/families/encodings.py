"""Six encodings, with the decoders that suit each.

Each has a target vector e_k for level k, and trains on the mean squared error to it.

Reference: Wienholt and others, "An Ordinal Regression Framework for a Deep Learning Based
Severity Assessment for Chest Radiographs".
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from stairwise._ordinal.methods.encoding import Encoding
from stairwise._ordinal.methods.registry import register_method


@register_method
class OneHot(Encoding):
    """A one at the level's position, and zeros elsewhere.

    Outputs are (..., K), trained on the squared error to the target vector of level k:

        e_k[i] = [i=k].

    Reference: Wienholt and others, as cited in this module.
    """

    name = "onehot"
    paper_decoders = ("argmax",)
    unsuitable_reasons: ClassVar = dict.fromkeys(("l1", "dot"), "it would only repeat 'argmax'")

    def table(self, num_levels: int) -> np.ndarray:
        return np.eye(num_levels)


@register_method
@dataclass(frozen=True)
class Gaussian(Encoding):
    """A normal density centred on the level's position.

    Outputs are (..., K), trained on the squared error to the target vector of level k:

        e_k[i] = exp(-(i - k)^2 / (2 * variance)) / sqrt(2 * pi * variance).

    Reference: Wienholt and others, as cited in this module.
    """

    name = "gaussian"
    paper_decoders = ("argmax", "l1", "dot")

    variance: float = 1.0

    def __post_init__(self) -> None:
        self._require_positive("variance")

    def table(self, num_levels: int) -> np.ndarray:
        ranks = np.arange(num_levels)
        squares = (ranks[:, None] - ranks) ** 2
        return np.exp(-squares / (2 * self.variance)) / math.sqrt(2 * math.pi * self.variance)


@register_method
class Continuous(Encoding):
    """One number, from 0 for the lowest level to 1 for the highest.

    Outputs are (..., 1), trained on the squared error to the target vector of level k:

        e_k = k / (K - 1).

    Reference: Wienholt and others, as cited in this module.
    """

    name = "continuous"
    unsuitable_reasons: ClassVar = {"dot": "a single number has no direction to compare"}

    def table(self, num_levels: int) -> np.ndarray:
        return np.arange(num_levels)[:, None] / (num_levels - 1)


@register_method
class Progress(Encoding):
    """A progress bar: a one for each threshold that the level has passed.

    Outputs are (..., K-1), trained on the squared error to the target vector of level k:

        e_k[i] = [i<k].

    Reference: Wienholt and others, as cited in this module.
    """

    name = "progress"
    unsuitable_reasons: ClassVar = {
        "dot": "the lowest level's vector is all zeros, so it has no direction"
    }

    def table(self, num_levels: int) -> np.ndarray:
        return np.tri(num_levels, num_levels - 1, -1)


@register_method
class SoftProgress(Encoding):
    """A progress bar with a half at the level's own position.

    Outputs are (..., K), trained on the squared error to the target vector of level k:

        e_k[i] = [i<k] + [i=k] / 2.

    Reference: Wienholt and others, as cited in this module.
    """

    name = "soft-progress"
    paper_decoders = ("l1", "dot")

    def table(self, num_levels: int) -> np.ndarray:
        return np.tri(num_levels) - np.eye(num_levels) / 2


@register_method
class Binary(Encoding):
    """The level's number, counted from 1, in binary with the highest bit first.

    Outputs are (..., bits of K), trained on the squared error to the target vector of level k:

        e_k[i] = bit i of k + 1.

    Reference: Wienholt and others, as cited in this module.
    """

    name = "binary"
    paper_decoders = ("l1", "dot")

    def table(self, num_levels: int) -> np.ndarray:
        shifts = np.arange(int(num_levels).bit_length())[::-1]
        return (np.arange(1, num_levels + 1)[:, None] >> shifts & 1).astype(float)
