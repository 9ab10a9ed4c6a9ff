"""The ordinal head and the stand-alone loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from stairwise._errors import StairwiseError
from stairwise._ordinal.methods import Layout, Method, arguments, get_method
from stairwise._ordinal.methods.base import Setting
from stairwise._ordinal.methods.readings import LossWeights
from stairwise._ordinal.methods.readout import Decoding
from stairwise.torch._fused import mean_loss
from stairwise.torch._ops import TORCH, can_read

Weights = Sequence[float] | Sequence[Sequence[float]] | Tensor
Reduction = Literal["mean", "sum", "none"]


class _Ordinal(Decoding[Tensor], nn.Module):
    """The base of the head and the loss: everything that is computed from outputs."""

    _ops = TORCH
    _class_weights: Tensor | None
    _threshold_weights: Tensor | None

    def __init__(
        self,
        num_levels: int | Sequence[int],
        method: str | Method = "condor",
        *,
        class_weights: Weights | None = None,
        threshold_weights: Weights | None = None,
        reduction: Reduction = "mean",
        check_ranks: bool = True,
        **settings: Setting,
    ) -> None:
        super().__init__()
        layout = Layout(get_method(method, **settings), arguments.level_counts(num_levels))
        arguments.check_reduction(layout, reduction)
        self._layout = layout
        self._single = arguments.is_single(num_levels)
        self._reduction = reduction
        self.check_ranks = check_ranks
        classes = arguments.class_weight_lists(layout, class_weights)
        thresholds = arguments.threshold_weight_lists(layout, threshold_weights)
        for name, lists in (("_class_weights", classes), ("_threshold_weights", thresholds)):
            flat = None if lists is None else torch.cat([torch.tensor(row) for row in lists])
            self.register_buffer(name, flat, persistent=False)

    def loss(self, outputs: Tensor, ranks: Tensor, *, row_weights: Tensor | None = None) -> Tensor:
        """Compute the method's loss.

        In place of N there may be several axes, as for a sequence or the pixels of an image.

        Args:
            outputs: The outputs, (N, width).
            ranks: The true integer ranks, (N,) or (N, targets). A rank of -1 is skipped.
            row_weights: One weight per row (N,), or one per label (N, targets).

        Returns:
            A scalar, or with `reduction="none"` the loss of each label, (N,) or (N, targets).
        """
        layout, counts = self._layout, self._layout.num_levels
        rows, targets = self._leading_shape(outputs, ranks, row_weights), len(counts)
        if ranks.dtype != torch.int64:
            ranks = ranks.long()
        ranks = ranks.reshape(-1, targets)
        if len(rows) != 1:
            outputs = outputs.reshape(-1, layout.width)
        if row_weights is not None:
            row_weights = row_weights.reshape(-1, row_weights.shape[len(rows) :].numel())
        classes, thresholds = self._class_weights, self._threshold_weights
        weights: LossWeights = {
            "class_weights": None if classes is None else classes.split(list(counts)),
            "threshold_weights": (
                None if thresholds is None else thresholds.split([count - 1 for count in counts])
            ),
            "row_weights": row_weights,
        }
        readable = can_read(ranks) and can_read(outputs)
        complete = self.check_ranks and readable and self._check_values(ranks)
        if self._reduction != "mean":
            losses = layout.losses(TORCH, outputs, ranks, **weights)
            if self._reduction == "sum":
                return losses.sum()
            return losses.reshape(rows if self._single else (*rows, targets))
        if readable:
            return mean_loss(layout, outputs, ranks, complete=complete, **weights)
        return layout.loss(TORCH, outputs, ranks, **weights)

    def extra_repr(self) -> str:
        counts = self._layout.num_levels
        levels = counts[0] if self._single else list(counts)
        return f"num_levels={levels}, method={self._layout.method.spec!r}"

    def _leading_shape(
        self, outputs: Tensor, ranks: Tensor, row_weights: Tensor | None
    ) -> torch.Size:
        """Validate the shapes and dtypes, and return the leading axes."""
        arguments.check_outputs(self._layout, outputs.shape)
        if not isinstance(ranks, Tensor) or ranks.is_floating_point():
            received = ranks.dtype if isinstance(ranks, Tensor) else type(ranks).__name__
            raise StairwiseError(
                f"The ranks must be a tensor of integers from 0, or -1 if missing, not {received}."
            )
        rows, targets = outputs.shape[:-1], len(self._layout.num_levels)
        arguments.check_per_label("ranks", ranks.shape, rows, targets, shared=targets == 1)
        if row_weights is not None:
            arguments.check_per_label("row_weights", row_weights.shape, rows, targets, shared=True)
        return rows

    def _check_values(self, ranks: Tensor) -> bool:
        """Refuse ranks that are off their scale, and say whether none is missing."""
        if not ranks.numel():
            return False
        low, high = (bound.item() for bound in ranks.aminmax())
        if low < -1 or high >= min(self._layout.num_levels):
            arguments.check_rank_values(self._layout.num_levels, ranks.cpu().numpy())
        return low >= 0


class OrdinalLoss(_Ordinal):
    """The loss of an ordinal method, for a network that has its own last layer of `width` outputs.

    Args:
        num_levels: The number of levels K, or a list with one for each target.
        method: A `Method`, or a name with optional settings, such as `"gaussian:variance=2"`.
        class_weights: K weights by true level, or one such list for each target.
        threshold_weights: K-1 weights by threshold, or one such list for each target.
        reduction: `"mean"` divides the weighted sum by the weights of the labels present.
            `"sum"` does not divide, and `"none"` gives the weighted loss of each label.
        check_ranks: Refuse ranks that are not on the scale. This synchronises the GPU, so switch
            it off once the labels are trusted. Compiled code and CUDA graphs always skip it.
        **settings: The method's settings as keywords, such as `variance=2`.

    Example:
        >>> criterion = OrdinalLoss(5, "condor")
        >>> logits = torch.full((1, criterion.width), 100.0)
        >>> round(criterion(logits, torch.tensor([0])).item(), 1)
        396.8
        >>> criterion.predict(logits)
        tensor([4])
        >>> criterion.exceedance(torch.zeros(1, 4))
        tensor([[0.5000, 0.2500, 0.1250, 0.0625]])
    """

    def forward(
        self, outputs: Tensor, ranks: Tensor, *, row_weights: Tensor | None = None
    ) -> Tensor:
        """Compute the method's loss.

        In place of N there may be several axes, as for a sequence or the pixels of an image.

        Args:
            outputs: The outputs, (N, width).
            ranks: The true integer ranks, (N,) or (N, targets). A rank of -1 is skipped.
            row_weights: One weight per row (N,), or one per label (N, targets).

        Returns:
            A scalar, or with `reduction="none"` the loss of each label, (N,) or (N, targets).
        """
        return self.loss(outputs, ranks, row_weights=row_weights)


class OrdinalHead(_Ordinal):
    """The last layer of an ordinal network, with its loss and its decoders.

    Its weights are those of the layer `linear` and the method's own parameters, such as CORAL's
    `biases`.

    Args:
        in_features: The number of features in each input row.
        num_levels: The number of levels K, or a list with one for each target.
        method: A `Method`, or a name with optional settings, such as `"gaussian:variance=2"`.
        class_weights: K weights by true level, or one such list for each target.
        threshold_weights: K-1 weights by threshold, or one such list for each target.
        reduction: `"mean"` divides the weighted sum by the weights of the labels present.
            `"sum"` does not divide, and `"none"` gives the weighted loss of each label.
        check_ranks: Refuse ranks that are not on the scale. This synchronises the GPU, so switch
            it off once the labels are trusted. Compiled code and CUDA graphs always skip it.
        **settings: The method's settings as keywords, such as `variance=2`.

    Example:
        >>> head = OrdinalHead(16, num_levels=[5, 5, 4], method="condor")
        >>> outputs = head(torch.randn(2, 16))
        >>> head.loss(outputs, torch.tensor([[0, 4, -1], [2, 2, 3]])).backward()
        >>> outputs.shape, head.predict(outputs).shape
        (torch.Size([2, 11]), torch.Size([2, 3]))
        >>> head.probabilities(outputs)[2].shape
        torch.Size([2, 4])
    """

    def __init__(
        self,
        in_features: int,
        num_levels: int | Sequence[int],
        method: str | Method = "condor",
        *,
        class_weights: Weights | None = None,
        threshold_weights: Weights | None = None,
        reduction: Reduction = "mean",
        check_ranks: bool = True,
        **settings: Setting,
    ) -> None:
        super().__init__(
            num_levels,
            method,
            class_weights=class_weights,
            threshold_weights=threshold_weights,
            reduction=reduction,
            check_ranks=check_ranks,
            **settings,
        )
        layout = self._layout
        self.linear = nn.Linear(in_features, layout.linear_width, bias=layout.method.linear_bias)
        initial = layout.parameters()
        self._parameter_names = tuple(initial)
        for name, values in initial.items():
            self.register_parameter(name, nn.Parameter(torch.tensor(values.tolist())))

    def forward(self, features: Tensor) -> Tensor:
        """Compute the outputs, to pass to `loss`, `predict` or `probabilities`.

        Args:
            features: The features, (N, in_features).

        Returns:
            The outputs of all targets side by side, (N, width).
        """
        parameters = {name: getattr(self, name) for name in self._parameter_names}
        return self._layout.outputs(TORCH, self.linear(features), parameters)
