"""What heads and losses make of outputs, the same in PyTorch and in Keras."""

from __future__ import annotations

from typing import Any, ClassVar, Generic, TypeVar

from stairwise._ordinal.methods.arguments import check_outputs
from stairwise._ordinal.methods.layout import Layout
from stairwise._ordinal.ops import Array, Ops

Tensor = TypeVar("Tensor")


def each_target(ops: Ops, layout: Layout, outputs: Array) -> list[tuple[Array, int]]:
    """Each target's outputs and its number of levels."""
    outputs = ops.widen(outputs)
    check_outputs(layout, outputs.shape)
    return list(zip(layout.split(outputs), layout.num_levels, strict=True))


class Decoding(Generic[Tensor]):
    """A mix-in. `_single` says that there is one target, so that results have no axis for it."""

    _ops: ClassVar[Ops]
    _layout: Layout
    _single: bool

    @property
    def width(self) -> int:
        """The size of the outputs' last axis."""
        return self._layout.width

    def probabilities(self, outputs: Tensor) -> Any:
        """The uncalibrated probability of each level (N, K); for several targets, a list."""
        return self._per_target(self._layout.method.probabilities, outputs)

    def exceedance(self, outputs: Tensor) -> Any:
        """P(Y>k) for each threshold (N, K-1), which never rises; for several targets, a list."""
        return self._per_target(self._layout.method.exceedance, outputs)

    def predict(self, outputs: Tensor, *, decoder: str | None = None) -> Tensor:
        """The ranks, (N,) or (N, targets). The default decoder is that of the method's paper."""
        method = self._layout.method
        ranks = self._per_target(method.decode, outputs, decoder or method.default_decoder)
        return ranks if self._single else self._ops.concat([own[..., None] for own in ranks])

    def _per_target(self, formula: Any, outputs: Tensor, *further: str) -> Any:
        targets = each_target(self._ops, self._layout, outputs)
        results = [formula(self._ops, own, count, *further) for own, count in targets]
        return results[0] if self._single else results
