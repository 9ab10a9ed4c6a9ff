"""The array operations in PyTorch. They compile, export to ONNX and never synchronise a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stairwise._ordinal.ops import Array, Ops, Tabulated


def _tensor(array: np.ndarray, dtype: torch.dtype, device: torch.device) -> Tensor:
    # A tensor created in inference mode cannot be used in training later, and this one is cached.
    with torch.inference_mode(False):
        return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=device)


# Entries are never evicted, because a captured CUDA graph keeps reading their memory.
_CONSTANTS: dict[tuple[object, ...], Tensor] = {}


@cache
def _cached_table(
    owner: Tabulated, num_levels: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    return _tensor(owner.cached_table(num_levels), dtype, device)


def can_read(x: Tensor) -> bool:
    """Say whether Python can read the values. It cannot during tracing or under `vmap`."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or x.is_meta
        or (x.is_cuda and torch.cuda.is_current_stream_capturing())
        or torch.func.debug_unwrap(x, recurse=False) is not x
    )


class TorchOps(Ops):
    exp = staticmethod(torch.exp)
    log = staticmethod(torch.log)
    log1p = staticmethod(torch.log1p)
    tanh = staticmethod(torch.tanh)
    erf = staticmethod(torch.erf)
    where = staticmethod(torch.where)

    def softplus(self, x: Tensor) -> Tensor:
        # The default threshold of 20 is exact in float32 only.
        return functional.softplus(x, threshold=40)

    def maximum(self, x: Tensor, other: Array | float) -> Tensor:
        return x.clamp(min=other)

    def minimum(self, x: Tensor, other: Array | float) -> Tensor:
        return x.clamp(max=other)

    def logcumsumexp(self, x: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return super().logcumsumexp(x)
        # torch.logcumsumexp is slow on a CPU, and only needed if exp could overflow or underflow.
        if x.is_cpu and can_read(x) and x.numel() and x[..., 0].min() > -30 and x.max() < 30:
            return x.clamp(min=-60).exp().cumsum(-1).log()
        return x.logcumsumexp(-1)

    def flip(self, x: Tensor) -> Tensor:
        return x.flip(-1)

    def log_softmax(self, x: Tensor) -> Tensor:
        return x.log_softmax(-1)

    def matmul(self, x: Tensor, matrix: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(x.device.type):
            return x @ matrix
        with torch.autocast(x.device.type, enabled=False):
            return x @ matrix

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), -1)

    def take(self, table: Tensor, ranks: Tensor) -> Tensor:
        return table.index_select(0, ranks.flatten()).view(*ranks.shape, *table.shape[1:])

    def pick(self, x: Tensor, ranks: Tensor) -> Tensor:
        return x.gather(-1, ranks.long().unsqueeze(-1)).squeeze(-1)

    def arange(self, count: int, like: Tensor) -> Tensor:
        return torch.arange(count, dtype=like.dtype, device=like.device)

    def cast(self, x: Array, like: Tensor) -> Tensor:
        return torch.as_tensor(x, dtype=like.dtype, device=like.device)

    def widen(self, x: Tensor) -> Tensor:
        return x if x.dtype in (torch.float32, torch.float64) else x.float()

    def constant(self, array: np.ndarray, like: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return self.cast(array, like)
        array = np.asarray(array)
        key = (array.tobytes(), array.shape, array.dtype, like.dtype, like.device)
        if key not in _CONSTANTS:
            _CONSTANTS[key] = _tensor(array, like.dtype, like.device).view(array.shape)
        return _CONSTANTS[key]

    def table(self, owner: Tabulated, num_levels: int, like: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return self.cast(owner.cached_table(num_levels), like)
        return _cached_table(owner, num_levels, like.dtype, like.device)


TORCH = TorchOps()
