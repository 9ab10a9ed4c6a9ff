"""One optimiser step of a whole network, replayed as a CUDA graph where that is possible."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_STEPS = 3


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it. Its range is float32's, so no loss scaling is needed."""
    return torch.autocast(device.type, torch.bfloat16, _has_bfloat16(device), cache_enabled=False)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Older releases of PyTorch have no public way to ask, and stay in float32.
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16"))


class Step:
    """Call it with a batch's tensors. `total` sums the losses, on the device.

    At a batch of 32 a GPU would spend most of its time waiting for Python to launch kernels, so
    after a few ordinary steps the whole step is recorded and replayed. A network that makes the
    host wait cannot be recorded, nor can batches that change shape: they go on step by step.
    """

    def __init__(
        self, loss: Callable[..., Tensor], optimizer: torch.optim.Optimizer, device: torch.device
    ) -> None:
        self.loss, self.optimizer, self.device = loss, optimizer, device
        self.total = torch.zeros((), device=device)
        self.recordable = device.type == "cuda"
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: list[Tensor] = []
        self.warmed = 0

    def __call__(self, *tensors: Tensor) -> None:
        if self.recordable:
            self.inputs = self.inputs or [tensor.clone() for tensor in tensors]
            self.recordable = [t.shape for t in tensors] == [t.shape for t in self.inputs]
        if not self.recordable:
            self._run(*tensors)
            return
        for fixed, tensor in zip(self.inputs, tensors, strict=True):
            fixed.copy_(tensor)
        if self.warmed < WARM_UP_STEPS:
            self._warm_up()
            return
        if self.graph is None:
            self.graph = torch.cuda.CUDAGraph()
            # Other threads are pinning the next batches meanwhile.
            with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                self._run(*self.inputs)
        self.graph.replay()

    def _run(self, *tensors: Tensor) -> None:
        with mixed_precision(self.device):
            loss = self.loss(*tensors)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.total += loss.detach()

    def _warm_up(self) -> None:
        """A real step on a side stream, as recording requires. The last is watched for waits."""
        self.warmed += 1
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            mode = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("warn" if self.warmed == WARM_UP_STEPS else "default")
            try:
                self._run(*self.inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.current_stream().wait_stream(side)
        self.recordable = not any("called a synchronizing" in str(w.message) for w in caught)
