"""Cohen's kappa over the batches of an epoch, and over processes."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, distributed

from stairwise._ordinal.methods import arguments
from stairwise._ordinal.metrics.weights import KappaWeights, disagreement, kappa_of_counts
from stairwise.torch._counts import add_batch, confusion_matrices, count_sizes, mean_over_targets


class StreamingKappa:
    """Cohen's kappa of all rows since the last `reset`, which differs from a mean over batches.

    Updates never synchronise the GPU. Under `torch.distributed`, `compute` and `per_target` pool
    the counts of all processes, so every process must call them. This is not an `nn.Module`,
    because DistributedDataParallel would overwrite each process's counts with those of the first.
    For Lightning and torchmetrics, use `stairwise.torch.metrics.Kappa`.

    Args:
        num_levels: The number of levels K, or a list with one for each target.
        weights: None, `"linear"`, `"quadratic"` or a (K, K) matrix, as in `stairwise.kappa`.

    Example:
        >>> kappa = StreamingKappa(5, weights="quadratic")
        >>> kappa.update(torch.tensor([0, 4]), torch.tensor([0, 1]))
        >>> kappa.update(torch.tensor([4, 1, 2]), torch.tensor([4, 4, -1]))
        >>> round(kappa.compute(), 2), len(kappa.per_target())
        (0.29, 1)
        >>> kappa.reset()
        >>> kappa.compute()
        nan
    """

    def __init__(self, num_levels: int | Sequence[int], *, weights: KappaWeights = None) -> None:
        self._num_levels = arguments.level_counts(num_levels)
        self._disagreements = [disagreement(count, weights) for count in self._num_levels]
        self._size = sum(count_sizes(self._num_levels))
        self.reset()

    def reset(self) -> None:
        """Clear the counts, as at the start of an epoch."""
        self._counts: Tensor | None = None

    def update(self, predicted: Tensor, ranks: Tensor) -> None:
        """Add a batch.

        Args:
            predicted: The predicted integer ranks, (N,) or (N, targets).
            ranks: The true ranks, in the same shape. A rank of -1 is skipped.
        """
        if self._counts is None:
            # A tensor created in inference mode could not be updated outside that mode.
            with torch.inference_mode(False):
                self._counts = predicted.new_zeros(self._size, dtype=torch.int64)
        add_batch(self._counts, self._num_levels, predicted, ranks)

    def per_target(self) -> list[float]:
        """Compute the kappa of each target.

        Returns:
            One kappa per target. It is NaN if truth and predictions all have the same level.

        Raises:
            StairwiseError: If any rank passed to `update` was not on the scale.
        """
        matrices = confusion_matrices(self._pooled_counts(), self._num_levels)
        return list(map(kappa_of_counts, matrices, self._disagreements))

    def compute(self) -> float:
        """Compute the mean kappa over the targets.

        Returns:
            The mean of the kappas that are defined, or NaN if none is.
        """
        return mean_over_targets(self.per_target())

    def _pooled_counts(self) -> Tensor:
        counts = self._counts
        if counts is None:
            counts = torch.zeros(self._size, dtype=torch.int64, device="cpu")
        if distributed.is_available() and distributed.is_initialized():
            device = "cuda" if distributed.get_backend() == "nccl" else counts.device
            counts = counts.to(device, copy=True)
            distributed.all_reduce(counts)
        return counts
