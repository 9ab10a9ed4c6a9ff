"""The position of each target in a head's outputs, and the joint loss of all targets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple, TypedDict, Unpack

import numpy as np

from stairwise._errors import StairwiseError
from stairwise._ordinal.methods.base import BatchMethod, Method, ThresholdMethod
from stairwise._ordinal.ops import Array, Ops

# The least denominator of the mean, so that a batch without labels has a loss of 0 and not NaN.
_TINY = 1e-30


class LossWeights(TypedDict, total=False):
    """Optional weights of a loss.

    Class weights (K,) and threshold weights (K-1,) have one array per target. Row weights are
    (..., N), or (..., N, T) to weight each label.
    """

    class_weights: Sequence[Array] | None
    threshold_weights: Sequence[Array] | None
    row_weights: Array | None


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

        A rank of -1 is skipped.
        """
        return ops.sum(self.contributions(ops, outputs, ranks, **weights), (-2, -1))

    def contributions(
        self, ops: Ops, outputs: Array, ranks: Array, **weights: Unpack[LossWeights]
    ) -> Array:
        """Compute what each label adds to `loss`, (..., N, T)."""
        outputs = ops.widen(outputs)
        ranks, label_weights = self.labels(ops, outputs, ranks, weights)
        losses, denominators = [], []
        for block in self._blocks:
            rank = _columns(ranks, block.first, block.targets)
            weight = _columns(label_weights, block.first, block.targets)
            if isinstance(self.method, BatchMethod):
                shares = weight / ops.maximum(ops.sum(weight, -2), _TINY)[..., None, :]
                selected = block.select(ops, outputs, "outputs")
                per_target = self.method.batch_losses(ops, selected, rank, shares, block.num_levels)
                losses.append(per_target[..., None, :])
            else:
                losses.append(self._block_losses(ops, block, outputs, rank, weights))
            terms = self.method._denominator_terms(ops, rank, weight, block.num_levels)
            denominators.append(weight if terms is None else weight * terms)
        # Dividing the weights, which need no gradient, keeps the backward pass short.
        denominator = ops.maximum(ops.sum(_joined(ops, denominators), (-2, -1)), _TINY)
        return _joined(ops, losses) * (label_weights / denominator[..., None, None])

    def losses(
        self, ops: Ops, outputs: Array, ranks: Array, **weights: Unpack[LossWeights]
    ) -> Array:
        """Compute the weighted loss of each label (..., N, T), which is 0 where the rank is -1."""
        outputs = ops.widen(outputs)
        ranks, label_weights = self.labels(ops, outputs, ranks, weights)
        parts = []
        for block in self._blocks:
            rank = _columns(ranks, block.first, block.targets)
            parts.append(self._block_losses(ops, block, outputs, rank, weights))
        return _joined(ops, parts) * label_weights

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

    def _block_losses(
        self, ops: Ops, block: _Block, outputs: Array, ranks: Array, weights: LossWeights
    ) -> Array:
        outputs = block.select(ops, outputs, "outputs")
        if (threshold_weights := weights.get("threshold_weights")) is None:
            return self.method.losses(ops, outputs, ranks, block.num_levels)
        if not isinstance(self.method, ThresholdMethod):
            raise StairwiseError(f"The loss of {self.method.name!r} has no thresholds to weigh.")
        per_target = threshold_weights[block.first : block.first + block.targets]
        flat = ops.concat([ops.cast(values, outputs) for values in per_target])
        stacked = ops.reshape(flat, 1, (block.targets, block.num_levels - 1))
        return self.method.losses(ops, outputs, ranks, block.num_levels, stacked)
