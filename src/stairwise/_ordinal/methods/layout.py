"""All the targets of one head: where each one's outputs lie, and their joint loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from stairwise._errors import StairwiseError
from stairwise._ordinal.methods.base import BatchMethod, Method, ThresholdMethod
from stairwise._ordinal.ops import Array, Ops

# The divisor of a batch without labels, whose loss is then 0 and not 0/0.
_TINY = 1e-30


class _Block(NamedTuple):
    """Neighbouring targets with equally many levels. One call of a formula serves them all."""

    num_levels: int
    first: int
    targets: int
    # For "outputs", "projected" and each parameter: where the block starts, and a target's size.
    spans: dict[str, tuple[int, int]]

    def of(self, ops: Ops, x: Array, what: str) -> Array:
        """The block's share of the last axis of `x`, as (..., targets, size)."""
        start, size = self.spans[what]
        return ops.reshape(_columns(x, start, self.targets * size), 1, (self.targets, size))


def _columns(x: Array, start: int, count: int) -> Array:
    # Even a slice of everything costs a copy in the backward pass.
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
            # Made now, since a compiler could not trace the code behind every table.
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
        """The initial values of the method's own parameters, those of all targets end to end."""
        each = [self.method.parameters(count) for count in self.num_levels]
        return {
            name: np.concatenate([target[name] for target in each], dtype=np.float32)
            for name in each[0]
        }

    def outputs(self, ops: Ops, projected: Array, parameters: Mapping[str, Array]) -> Array:
        """The head's outputs (..., width), from its linear layer's (..., linear_width)."""
        if type(self.method).outputs is Method.outputs:
            return projected
        projected = ops.widen(projected)
        parts = []
        for block in self._blocks:
            own = {name: block.of(ops, ops.widen(x), name) for name, x in parameters.items()}
            outputs = self.method.outputs(ops, block.of(ops, projected, "projected"), own)
            parts.append(ops.reshape(outputs, 2, (block.targets * block.spans["outputs"][1],)))
        return _joined(ops, parts)

    def split(self, outputs: Array) -> list[Array]:
        """The outputs of each target."""
        return [
            _columns(outputs, start + index * size, size)
            for block in self._blocks
            for start, size in [block.spans["outputs"]]
            for index in range(block.targets)
        ]

    def loss(
        self,
        ops: Ops,
        outputs: Array,
        ranks: Array,
        *,
        class_weights: Sequence[Array] | None = None,
        threshold_weights: Sequence[Array] | None = None,
        row_weights: Array | None = None,
    ) -> Array:
        """The weighted mean loss of the labels: (..., N, width) and (..., N, T) to (...).

        A rank of -1 is skipped. Class weights (K,) and threshold weights (K-1,) come one array
        per target. Row weights are (..., N), or (..., N, T) to weigh each label.
        """
        parts = self.contributions(
            ops, outputs, ranks, class_weights, threshold_weights, row_weights
        )
        return ops.sum(parts, (-2, -1))

    def contributions(
        self,
        ops: Ops,
        outputs: Array,
        ranks: Array,
        class_weights: Sequence[Array] | None,
        threshold_weights: Sequence[Array] | None,
        row_weights: Array | None,
    ) -> Array:
        """What each label (..., N, T) adds to `loss`."""
        outputs = ops.widen(outputs)
        ranks, weights = self.labels(ops, outputs, ranks, class_weights, row_weights)
        totals, sizes = [], []
        for block in self._blocks:
            own = block.of(ops, outputs, "outputs")
            rank, weight = (_columns(x, block.first, block.targets) for x in (ranks, weights))
            if isinstance(self.method, BatchMethod):
                shares = weight / ops.maximum(ops.sum(weight, -2), _TINY)[..., None, :]
                losses = self.method.batch_losses(ops, own, rank, shares, block.num_levels)
                losses = losses[..., None, :]
            else:
                losses = self._losses(ops, block, own, rank, threshold_weights)
            size = self.method._label_sizes(ops, rank, weight, block.num_levels)
            totals.append(losses)
            sizes.append(weight if size is None else weight * size)
        # Dividing the weights, which need no gradient, keeps the backward pass short.
        divisor = ops.maximum(ops.sum(_joined(ops, sizes), (-2, -1)), _TINY)
        return _joined(ops, totals) * (weights / divisor[..., None, None])

    def losses(
        self,
        ops: Ops,
        outputs: Array,
        ranks: Array,
        *,
        class_weights: Sequence[Array] | None = None,
        threshold_weights: Sequence[Array] | None = None,
        row_weights: Array | None = None,
    ) -> Array:
        """The weighted loss of each label (..., N, T), which is 0 where the rank is -1."""
        outputs = ops.widen(outputs)
        ranks, weights = self.labels(ops, outputs, ranks, class_weights, row_weights)
        parts = []
        for block in self._blocks:
            own, rank = (
                block.of(ops, outputs, "outputs"),
                _columns(ranks, block.first, block.targets),
            )
            parts.append(self._losses(ops, block, own, rank, threshold_weights))
        return _joined(ops, parts) * weights

    def labels(
        self,
        ops: Ops,
        outputs: Array,
        ranks: Array,
        class_weights: Sequence[Array] | None,
        row_weights: Array | None,
    ) -> tuple[Array, Array]:
        """Ranks that are safe to look up, and each label's weight: 0 if it is missing."""
        weights = ops.cast(ranks >= 0, outputs)
        ranks = ops.maximum(ranks, 0)
        if class_weights is not None:
            weights = weights * ops.concat(
                [
                    ops.take(ops.cast(values, outputs), ranks[..., target : target + 1])
                    for target, values in enumerate(class_weights)
                ]
            )
        if row_weights is not None:
            rows = ops.cast(row_weights, outputs)
            weights = weights * (rows if len(rows.shape) == len(ranks.shape) else rows[..., None])
        return ranks, weights

    def _losses(
        self,
        ops: Ops,
        block: _Block,
        outputs: Array,
        ranks: Array,
        threshold_weights: Sequence[Array] | None,
    ) -> Array:
        if threshold_weights is None:
            return self.method.losses(ops, outputs, ranks, block.num_levels)
        if not isinstance(self.method, ThresholdMethod):
            raise StairwiseError(f"The loss of {self.method.name!r} has no thresholds to weigh.")
        own = threshold_weights[block.first : block.first + block.targets]
        flat = ops.concat([ops.cast(values, outputs) for values in own])
        weights = ops.reshape(flat, 1, (block.targets, block.num_levels - 1))
        return self.method.losses(ops, outputs, ranks, block.num_levels, weights)
