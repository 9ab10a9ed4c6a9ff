"""What every method is: an output width, level probabilities and a loss."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import numpy as np

from stairwise._errors import StairwiseError, unknown
from stairwise._ordinal.decoders.registry import PAPER_DECODERS
from stairwise._ordinal.decoders.rules import RULES
from stairwise._ordinal.ops import Array, Ops


@dataclass(frozen=True)
class Method(ABC):
    """How a network's outputs stand for levels. A method holds settings, and never weights.

    A subclass sets `name` and writes `log_probabilities`. It overrides `width` unless it has one
    output per level, and `losses` unless it trains on the negative log-likelihood. To have
    settings, it is a frozen dataclass whose fields all have defaults. Formulas are written with
    `ops`, so that they run in NumPy, PyTorch and Keras, and allow any leading axes.

    >>> class Tempered(Method):
    ...     '''A softmax at half the sharpness.'''
    ...     name = "tempered"
    ...     def log_probabilities(self, ops, outputs, num_levels):
    ...         return ops.log_softmax(outputs / 2)
    >>> Tempered().width(5), Tempered().summary
    (5, 'A softmax at half the sharpness.')
    """

    name: ClassVar[str]
    default_decoder: ClassVar[str] = "mode"
    paper_decoders: ClassVar[tuple[str, ...]] = ()
    # False where the method's own parameters take the place of the linear layer's bias.
    linear_bias: ClassVar[bool] = True

    _tables: dict[int, np.ndarray] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def width(self, num_levels: int) -> int:
        """How many outputs one target has."""
        return num_levels

    @abstractmethod
    def log_probabilities(self, ops: Ops, outputs: Array, num_levels: int) -> Array:
        """The uncalibrated log-probability of each level: (..., width) to (..., K)."""

    def losses(self, ops: Ops, outputs: Array, ranks: Array, num_levels: int) -> Array:
        """The loss of each label: (..., width) and (...) to (...). No rank is missing."""
        return -ops.pick(self.log_probabilities(ops, outputs, num_levels), ranks)

    def table(self, num_levels: int) -> np.ndarray:
        """Constants for the formulas, which get them as `ops.table(self, num_levels, outputs)`."""
        return np.empty(0)

    def cached_table(self, num_levels: int) -> np.ndarray:
        if num_levels not in self._tables:
            self._tables[num_levels] = np.array(self.table(num_levels), dtype=float)
        return self._tables[num_levels]

    def linear_width(self, num_levels: int) -> int:
        """How many values the head's linear layer gives for one target."""
        return self.width(num_levels)

    def parameters(self, num_levels: int) -> dict[str, np.ndarray]:
        """The initial values, each a vector, of what the head learns beside its linear layer."""
        return {}

    def outputs(self, ops: Ops, projected: Array, parameters: dict[str, Array]) -> Array:
        """Join the linear layer's values (..., linear_width) and the parameters to (..., width)."""
        return projected

    @property
    def summary(self) -> str:
        """One line on what the method does."""
        return (type(self).__doc__ or self.name).strip().splitlines()[0]

    @property
    def settings(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self) if item.repr}

    @property
    def spec(self) -> str:
        """The name, and the settings that differ from their defaults: `gaussian:variance=2`."""
        defaults = {item.name: item.default for item in fields(self)}
        changed = [
            f"{key}={str(value).removesuffix('.0') if isinstance(value, float) else value}"
            for key, value in self.settings.items()
            if value != defaults[key]
        ]
        return ":".join([self.name, *changed])

    def probabilities(self, ops: Ops, outputs: Array, num_levels: int) -> Array:
        """The uncalibrated probability of each level: (..., width) to (..., K)."""
        return ops.exp(self.log_probabilities(ops, ops.widen(outputs), num_levels))

    def exceedance(self, ops: Ops, outputs: Array, num_levels: int) -> Array:
        """P(Y>k), which never rises: (..., width) to (..., K-1)."""
        # Summed from the top, so that a small tail keeps its digits.
        tails = ops.flip(ops.cumsum(ops.flip(self.probabilities(ops, outputs, num_levels))))
        # A parallel sum may round out of order, and any sum may round to above one.
        return ops.cummin(ops.minimum(tails[..., 1:], 1.0))

    def decode(self, ops: Ops, outputs: Array, num_levels: int, decoder: str) -> Array:
        """The rank that a decoder gives to each row: (..., width) to (...)."""
        self.check_decoder(decoder)
        return self._decode(ops, ops.widen(outputs), num_levels, decoder)

    def check_decoder(self, decoder: str) -> None:
        """Refuse, with the reason, a decoder that cannot read this method's outputs."""
        suitable = (*self.paper_decoders, *RULES)
        if decoder in suitable:
            return
        if decoder not in PAPER_DECODERS:
            raise unknown("decoder", decoder, suitable)
        raise StairwiseError(
            f"The decoder {decoder!r} does not suit the method {self.name!r}: "
            f"{self._objection(decoder)}. Choose from: {', '.join(suitable)}."
        )

    def _objection(self, decoder: str) -> str:
        return "it compares outputs with an encoding's target vectors, and this is no encoding"

    def _decode(self, ops: Ops, outputs: Array, num_levels: int, decoder: str) -> Array:
        return RULES[decoder](ops, self.probabilities(ops, outputs, num_levels))

    def _label_sizes(self, ops: Ops, ranks: Array, like: Array, num_levels: int) -> Array | None:
        """What each label adds to the divisor of the batch's loss, where that is not one."""
        return None

    def _require(self, setting: str, holds: bool, need: str) -> None:
        if not holds:
            value = getattr(self, setting)
            raise StairwiseError(f"{self.name}:{setting}={value}: {setting} must be {need}.")

    def _require_positive(self, setting: str) -> None:
        self._require(setting, 0 < getattr(self, setting) < math.inf, "above 0")


class ThresholdMethod(Method):
    """A method whose loss has one term for each question "is the rank above k?"."""

    default_decoder = "median"

    def width(self, num_levels: int) -> int:
        return num_levels - 1

    @abstractmethod
    def threshold_losses(self, ops: Ops, outputs: Array, above: Array) -> Array:
        """The terms (..., K-1), given the true answers `above` (..., K-1) as 0 and 1."""

    def losses(
        self, ops: Ops, outputs: Array, ranks: Array, num_levels: int, weights: Array | None = None
    ) -> Array:
        above = ops.cast(ops.arange(num_levels - 1, ranks) < ranks[..., None], outputs)
        terms = self.threshold_losses(ops, outputs, above)
        return ops.sum(terms if weights is None else terms * weights)


class BatchMethod(Method):
    """A method whose loss belongs to a whole batch, so that a row has none of its own."""

    @abstractmethod
    def batch_losses(
        self, ops: Ops, outputs: Array, ranks: Array, shares: Array, num_levels: int
    ) -> Array:
        """The loss of each target: (..., N, T, width) and twice (..., N, T) to (..., T).

        `shares` are the labels' weights. Those of a target add up to one, or to zero.
        """

    def losses(self, ops: Ops, outputs: Array, ranks: Array, num_levels: int) -> Array:
        raise self.no_row_losses()

    def no_row_losses(self) -> StairwiseError:
        return StairwiseError(
            f"The loss of {self.name!r} belongs to a whole batch, so it has no value per row. "
            "Keep the default reduction."
        )
