"""Keras metrics of ordinal outputs. Each skips a rank of -1, and averages over the targets."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from stairwise._errors import StairwiseError
from stairwise._ordinal.methods import Method
from stairwise._ordinal.methods.readout import each_target
from stairwise._ordinal.metrics import disagreement
from stairwise._ordinal.ops import Array
from stairwise.keras._ops import KERAS
from stairwise.keras._ordinal import Ordinal, serializable


class _Confusions(Ordinal, keras.metrics.Metric):
    """A metric that follows from each target's (true, given) table of weighted counts."""

    _default_name: str
    _better: str

    def __init__(
        self, num_levels: int | Sequence[int], method: str | Method = "condor", **keywords: Any
    ) -> None:
        keywords["name"] = keywords.get("name") or self._default_name
        super().__init__(num_levels, method, **keywords)
        # This is where EarlyStopping and its kin look when their mode is "auto".
        self._direction = self._better
        self._tables = [
            self.add_variable((count, count), "zeros", name=f"counts_{target}")
            for target, count in enumerate(self._layout.num_levels)
        ]

    @abstractmethod
    def _given(self, outputs: Array, num_levels: int) -> Array:
        """How each row's answer is spread over the levels: (rows, K)."""

    @abstractmethod
    def _score(self, counts: Array, num_levels: int) -> Array:
        """One target's value, or NaN if it has none."""

    def update_state(self, y_true: Array, y_pred: Array, sample_weight: Array = None) -> None:
        ranks, outputs, poison = self._read(y_true, y_pred)
        weights = self._row_weights(sample_weight, y_pred)[:, None] + poison
        for target, (own, count) in enumerate(each_target(KERAS, self._layout, outputs)):
            truth = _one_hot(ranks[:, target], count, own) * weights
            counts = KERAS.matmul(KERAS.transpose(truth), self._given(own, count))
            self._tables[target].assign_add(keras.ops.cast(counts, self.dtype))

    def result(self) -> Array:
        tables = map(KERAS.widen, self._tables)
        scores = keras.ops.stack(list(map(self._score, tables, self._layout.num_levels)))
        defined = keras.ops.logical_not(keras.ops.isnan(scores))
        total = KERAS.sum(keras.ops.where(defined, scores, 0))
        return total / KERAS.sum(KERAS.cast(defined, scores))


class _Decoded(_Confusions):
    def __init__(
        self,
        num_levels: int | Sequence[int],
        method: str | Method = "condor",
        *,
        decoder: str | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__(num_levels, method, **keywords)
        self._decoder = decoder or self._layout.method.default_decoder
        self._layout.method.check_decoder(self._decoder)

    def _given(self, outputs: Array, num_levels: int) -> Array:
        ranks = self._layout.method.decode(KERAS, outputs, num_levels, self._decoder)
        return _one_hot(ranks, num_levels, outputs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "decoder": self._decoder}


def _one_hot(ranks: Array, num_levels: int, like: Array) -> Array:
    """A rank of -1 gives a row of zeros."""
    return KERAS.cast(KERAS.cast(ranks, like)[:, None] == KERAS.arange(num_levels, like), like)


def _mean(values: np.ndarray, counts: Array) -> Array:
    return keras.ops.sum(counts * KERAS.cast(values, counts)) / keras.ops.sum(counts)


@serializable
class Kappa(_Decoded):
    """Cohen's kappa of all the rows of an epoch. It is NaN where both sides gave one level only.

    `weights` is None, `"linear"`, `"quadratic"` or a matrix. `decoder` turns outputs into ranks,
    and is by default that of the method's paper.
    """

    _default_name = "kappa"
    _better = "up"

    def __init__(
        self,
        num_levels: int | Sequence[int],
        method: str | Method = "condor",
        *,
        weights: Any = None,
        **keywords: Any,
    ) -> None:
        super().__init__(num_levels, method, **keywords)
        for count in self._layout.num_levels:
            disagreement(count, weights)
        named = weights is None or isinstance(weights, str)
        self._weighting = weights if named else np.asarray(weights, float).tolist()

    def _score(self, counts: Array, num_levels: int) -> Array:
        costs = disagreement(num_levels, self._weighting)
        independent = KERAS.sum(counts, 1)[:, None] * KERAS.sum(counts, 0)
        return 1 - _mean(costs, counts) / _mean(costs, independent)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "weights": self._weighting}


@serializable
class MeanAbsoluteError(_Decoded):
    """The mean distance between the true and the decoded rank."""

    _default_name = "mae"
    _better = "down"

    def _score(self, counts: Array, num_levels: int) -> Array:
        return _mean(disagreement(num_levels, "linear"), counts)


@serializable
class Accuracy(_Decoded):
    """The share of decoded ranks that are within `tolerance` levels of the true one."""

    _default_name = "accuracy"
    _better = "up"

    def __init__(
        self,
        num_levels: int | Sequence[int],
        method: str | Method = "condor",
        *,
        tolerance: int = 0,
        **keywords: Any,
    ) -> None:
        if not isinstance(tolerance, int | np.integer) or tolerance < 0:
            raise StairwiseError(f"tolerance is {tolerance!r}. Give a number of levels, 0 or more.")
        if tolerance:
            keywords["name"] = keywords.get("name") or f"accuracy_within_{tolerance}"
        super().__init__(num_levels, method, **keywords)
        self._tolerance = int(tolerance)

    def _score(self, counts: Array, num_levels: int) -> Array:
        return _mean(disagreement(num_levels, "linear") <= self._tolerance, counts)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "tolerance": self._tolerance}


@serializable
class EarthMoversDistance(_Confusions):
    """The expected distance from the true rank, under the level probabilities."""

    _default_name = "emd"
    _better = "down"

    def _given(self, outputs: Array, num_levels: int) -> Array:
        return self._layout.method.probabilities(KERAS, outputs, num_levels)

    def _score(self, counts: Array, num_levels: int) -> Array:
        return _mean(disagreement(num_levels, "linear"), counts)
