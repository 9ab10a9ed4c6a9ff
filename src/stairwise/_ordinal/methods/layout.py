"""The position of each target in a head's outputs, and the joint loss of all targets."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, Unpack

import numpy as np

from stairwise._errors import StairwiseError
from stairwise._ordinal.methods.base import BatchMethod, Method, ThresholdMethod
from stairwise._ordinal.methods.readings import (
    TINY,
    LossRows,
    LossWeights,
    are_readings,
    row_per_reading,
    sum_per_case,
)
from stairwise._ordinal.ops import Array, Ops


class _Block(NamedTuple):
    """Adjacent targets with the same number of levels, which one call of a formula handles."""

    num_levels: int
    first: int
    targets: int
    # For "outputs", "projected" and each parameter: where the block starts, and a target's size.
    spans: dict[str, tuple[int, int]]

    def select(self, ops: Ops, x: Array, name: str) -> Array:
        """Slice this block from the last axis of `x`, and reshape it to (..., targets, size)."""
        start, size = self.spans[name]
        return ops.reshape(_columns(x, start, self.targets * size), 1, (self.targets, size))

    def rows(self, ops: Ops, rows: LossRows, ranks: Array) -> LossRows:
        """Select this block's outputs (..., targets, width) and labels, with `ranks` as ranks."""
        high = None if rows.high is None else _columns(rows.high, self.first, self.targets)
        outputs = self.select(ops, rows.outputs, "outputs")
        return LossRows(outputs, _columns(ranks, self.first, self.targets), high, rows.weights)


def _columns(x: Array, start: int, count: int) -> Array:
    # Even a full slice costs a copy in the backward pass.
    return x if count == x.shape[-1] else x[..., start : start + count]


def _joined(ops: Ops, parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else ops.concat(parts)


@dataclass(frozen=True)
class Layout:
    """One method on T targets, whose outputs lie side by side along the last axis.

    >>> from stairwise._ordinal.methods import get_method
    >>> layout = Layout(get_method("coral"), (5, 5, 3))
    >>> layout.linear_width, layout.width
    (3, 10)
    """

    method: Method
    num_levels: tuple[int, ...]
    width: int = field(init=False, compare=False)
    linear_width: int = field(init=False, compare=False)
    _blocks: tuple[_Block, ...] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        blocks = []
        first, ends = 0, dict[str, int]()
        for count, run in groupby(self.num_levels):
            targets = len(list(run))
            # Build the table now, because a compiler cannot trace the NumPy code that makes it.
            self.method.cached_table(count)
            sizes = {name: len(values) for name, values in self.method.parameters(count).items()}
            sizes |= {
                "outputs": self.method.width(count),
                "projected": self.method.linear_width(count),
            }
            spans = {name: (ends.get(name, 0), size) for name, size in sizes.items()}
            ends = {name: start + targets * size for name, (start, size) in spans.items()}
            blocks.append(_Block(count, first, targets, spans))
            first += targets
        object.__setattr__(self, "num_levels", tuple(self.num_levels))
        object.__setattr__(self, "width", ends["outputs"])
        object.__setattr__(self, "linear_width", ends["projected"])
        object.__setattr__(self, "_blocks", tuple(blocks))

    def parameters(self) -> dict[str, np.ndarray]:
        """Return the initial values of the method's parameters, concatenated over the targets."""
        per_target = [self.method.parameters(count) for count in self.num_levels]
        return {
            name: np.concatenate([target[name] for target in per_target], dtype=np.float32)
            for name in per_target[0]
        }

    def outputs(self, ops: Ops, projected: Array, parameters: Mapping[str, Array]) -> Array:
        """The head's outputs (..., width), from its linear layer's (..., linear_width)."""
        if type(self.method).outputs is Method.outputs:
            return projected
        projected = ops.widen(projected)
        parts = []
        for block in self._blocks:
            values = {name: block.select(ops, ops.widen(x), name) for name, x in parameters.items()}
            outputs = self.method.outputs(ops, block.select(ops, projected, "projected"), values)
            parts.append(ops.reshape(outputs, 2, (block.targets * block.spans["outputs"][1],)))
        return _joined(ops, parts)

    def split(self, outputs: Array) -> list[Array]:
        """The outputs of each target."""
        parts = []
        for block in self._blocks:
            start, size = block.spans["outputs"]
            parts += [_columns(outputs, start + i * size, size) for i in range(block.targets)]
        return parts

    def loss(self, ops: Ops, outputs: Array, ranks: Array, **weights: Unpack[LossWeights]) -> Array:
        """Compute the weighted mean loss (...) of outputs (..., N, width) and ranks (..., N, T).

        A rank of -1 is skipped. In place of ranks, this and the next two methods take readings
        (..., N, T, R, 2): R pairs of a lowest and a highest rank. A label then costs the mean
        over those of its readings that are not -1, and counts once however many there are.

        >>> from stairwise._ordinal.methods import get_method
        >>> from stairwise._ordinal.ops import NUMPY
        >>> readings = np.array([[[[0, 0], [1, 2], [-1, -1]]]])
        >>> loss = Layout(get_method("softmax"), (4,)).loss(NUMPY, np.zeros((1, 4)), readings)
        >>> bool(np.isclose(loss, -(np.log(1 / 4) + np.log(2 / 4)) / 2))
        True
        """
        return ops.sum(self.contributions(ops, outputs, ranks, **weights), (-2, -1))

    def contributions(
        self, ops: Ops, outputs: Array, ranks: Array, **weights: Unpack[LossWeights]
    ) -> Array:
        """Compute what each label adds to `loss`, (..., N, T)."""
        return _per_label(self._contributions, ops, outputs, ranks, weights)

    def losses(
        self, ops: Ops, outputs: Array, ranks: Array, **weights: Unpack[LossWeights]
    ) -> Array:
        """Compute the weighted loss of each label (..., N, T), which is 0 where the rank is -1."""
        return _per_label(self._losses, ops, outputs, ranks, weights)

    def labels(
        self, ops: Ops, outputs: Array, ranks: Array, weights: LossWeights
    ) -> tuple[Array, Array]:
        """Return the ranks with -1 replaced by 0, and each label's weight, 0 if it is missing."""
        label_weights = ops.cast(ranks >= 0, outputs)
        ranks = ops.maximum(ranks, 0)
        if (class_weights := weights.get("class_weights")) is not None:
            per_target = [
                ops.take(ops.cast(values, outputs), ranks[..., target : target + 1])
                for target, values in enumerate(class_weights)
            ]
            label_weights = label_weights * ops.concat(per_target)
        if (row_weights := weights.get("row_weights")) is not None:
            rows = ops.cast(row_weights, outputs)
            per_label = len(rows.shape) == len(ranks.shape)
            label_weights = label_weights * (rows if per_label else rows[..., None])
        return ranks, label_weights

    def _contributions(self, ops: Ops, rows: LossRows) -> Array:
        ranks, label_weights = self.labels(ops, rows.outputs, rows.ranks, rows.weights)
        losses, denominators = [], []
        for block in self._blocks:
            part = block.rows(ops, rows, ranks)
            weight = _columns(label_weights, block.first, block.targets)
            if isinstance(self.method, BatchMethod):
                shares = weight / ops.maximum(ops.sum(weight, -2), TINY)[..., None, :]
                per_target = self.method.batch_losses(
                    ops, part.outputs, part.ranks, part.high, shares, block.num_levels
                )
                losses.append(per_target[..., None, :])
            else:
                losses.append(self._block_losses(ops, block, part))
            terms = self.method._denominator_terms(ops, part.ranks, weight, block.num_levels)
            denominators.append(weight if terms is None else weight * terms)
        # Dividing the weights, which need no gradient, keeps the backward pass short.
        denominator = ops.maximum(ops.sum(_joined(ops, denominators), (-2, -1)), TINY)
        return _joined(ops, losses) * (label_weights / denominator[..., None, None])

    def _losses(self, ops: Ops, rows: LossRows) -> Array:
        ranks, label_weights = self.labels(ops, rows.outputs, rows.ranks, rows.weights)
        parts = [
            self._block_losses(ops, block, block.rows(ops, rows, ranks)) for block in self._blocks
        ]
        return _joined(ops, parts) * label_weights

    def _block_losses(self, ops: Ops, block: _Block, part: LossRows) -> Array:
        method, count = self.method, block.num_levels
        outputs, ranks, high, weights = part
        if (threshold_weights := weights.get("threshold_weights")) is None:
            if high is None:
                return method.losses(ops, outputs, ranks, count)
            return method.range_losses(ops, outputs, ranks, high, count)
        if not isinstance(method, ThresholdMethod):
            raise StairwiseError(f"The loss of {method.name!r} has no thresholds to weigh.")
        per_target = threshold_weights[block.first : block.first + block.targets]
        flat = ops.concat([ops.cast(values, outputs) for values in per_target])
        stacked = ops.reshape(flat, 1, (block.targets, count - 1))
        if high is None:
            return method.losses(ops, outputs, ranks, count, stacked)
        return method.range_losses(ops, outputs, ranks, high, count, stacked)


def _per_label(
    formula: Callable[[Ops, LossRows], Array],
    ops: Ops,
    outputs: Array,
    labels: Array,
    weights: LossWeights,
) -> Array:
    """Apply a formula to plain ranks, or to each reading and then add up each label's readings."""
    outputs = ops.widen(outputs)
    if not are_readings(labels, outputs):
        return formula(ops, LossRows(outputs, labels, None, weights))
    return sum_per_case(ops, formula(ops, row_per_reading(ops, outputs, labels, weights)), labels)
