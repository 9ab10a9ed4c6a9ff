"""Probabilities and predictions from outputs, shared by the PyTorch and Keras classes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from stairwise._ordinal.methods.arguments import check_outputs
from stairwise._ordinal.methods.layout import Layout
from stairwise._ordinal.ops import Array, Ops

Tensor = TypeVar("Tensor")


def each_target(ops: Ops, layout: Layout, outputs: Array) -> list[tuple[Array, int]]:
    """Split the outputs into each target's outputs and its number of levels."""
    outputs = ops.widen(outputs)
    check_outputs(layout, outputs.shape)
    return list(zip(layout.split(outputs), layout.num_levels, strict=True))


class Decoding(Generic[Tensor]):
    """A mixin for heads and losses. If `_single` is true, results have no axis of targets."""

    # TorchScript would try to compile these annotations.
    if TYPE_CHECKING:
        _ops: ClassVar[Ops]
        _layout: Layout
        _single: bool

    @property
    def width(self) -> int:
        """The size of the outputs' last axis."""
        return self._layout.width

    def probabilities(self, outputs: Tensor) -> Tensor | list[Tensor]:
        """Compute the uncalibrated probability of each level.

        Args:
            outputs: The outputs of the head or of your own last layer, (N, width).

        Returns:
            A tensor (N, K). If `num_levels` is a list, a list with one such tensor per target.
        """
        return self._per_target(self._layout.method.probabilities, outputs)

    def exceedance(self, outputs: Tensor) -> Tensor | list[Tensor]:
        """Compute the probability P(Y>k) of exceeding each threshold, which never rises with k.

        Args:
            outputs: The outputs of the head or of your own last layer, (N, width).

        Returns:
            A tensor (N, K-1). If `num_levels` is a list, a list with one such tensor per target.
        """
        return self._per_target(self._layout.method.exceedance, outputs)

    def predict(self, outputs: Tensor, *, decoder: str | None = None) -> Tensor:
        """Predict the ranks.

        Args:
            outputs: The outputs of the head or of your own last layer, (N, width).
            decoder: `"median"`, `"mode"` or `"mean"`, or for an encoding `"argmax"`, `"l1"` or
                `"dot"`. The default is the decoder of the method's paper.

        Returns:
            Integer ranks (N,), or (N, targets) if `num_levels` is a list.
        """
        method = self._layout.method
        ranks: Array = self._per_target(method.decode, outputs, decoder or method.default_decoder)
        if isinstance(ranks, list):
            return self._ops.concat([column[..., None] for column in ranks])
        return ranks

    def _per_target(
        self, formula: Callable[..., Tensor], outputs: Tensor, *arguments: str
    ) -> Tensor | list[Tensor]:
        targets = each_target(self._ops, self._layout, outputs)
        results = [formula(self._ops, part, count, *arguments) for part, count in targets]
        return results[0] if self._single else results
