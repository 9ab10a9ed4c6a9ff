"""Which parts of a training compute in bfloat16."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Older releases of PyTorch have no public way to ask, and stay in float32.
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16"))


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it. Its range is float32's, so no loss scaling is needed."""
    return torch.autocast(device.type, torch.bfloat16, has_bfloat16(device), cache_enabled=False)


@contextmanager
def depthwise_in_float32(network: nn.Module) -> Iterator[None]:
    """Exempt wide depthwise convolutions, such as a ConvNeXt's, from a CPU's mixed precision.

    In bfloat16 the gradient of their weights has no tuned kernel, and takes nearly half of a step.
    """
    is_mixed = torch.is_autocast_enabled("cpu")
    layers = list(filter(_is_wide_depthwise, network.modules())) if is_mixed else []
    for layer in layers:
        vars(layer)["forward"] = partial(_in_float32, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _is_wide_depthwise(layer: nn.Module) -> bool:
    return (
        isinstance(layer, nn.Conv2d)
        and layer.weight.requires_grad
        and layer.groups == layer.in_channels > 1
        and layer.kernel_size[-1] > 3
    )


def _in_float32(layer: nn.Module, maps: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return type(layer).forward(layer, maps.float()).bfloat16()
