"""Record the feature maps that a trunk computes, whatever its architecture."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from torch import Tensor, nn

from stairwise._inputs.image.encoder import ImageEncoder
from stairwise._inputs.image.trunks import first_convolution

# A class token and DINOv2's four registers precede the patches; no encoder has many more.
MOST_EXTRA_TOKENS = 8


@dataclass
class TrunkPass:
    """One call of a trunk.

    Attributes:
        images: What the encoder was given: a view of the image, such as its mirror or its centre.
        share: The side of that view, as a share of the whole image's.
        is_frozen: Whether the layers are the maps that the heads read. Gradients then stop there.
        is_padded: Whether each cell of a layer is centred on its first pixel, as in a ResNet, and
            not on the middle of a patch.
        layers: The layers' outputs, in the order of computation.
    """

    images: Tensor
    share: float
    is_frozen: bool
    is_padded: bool
    layers: list[Tensor] = field(default_factory=list)


@contextmanager
def recording(network: nn.Module) -> Iterator[list[TrunkPass]]:
    """Record every call that this thread makes of an image trunk inside `network`."""
    passes: list[TrunkPass] = []
    thread = threading.get_ident()

    def begin(encoder: ImageEncoder, inputs: tuple[Tensor]) -> None:
        if threading.get_ident() == thread:
            images, stem = inputs[0].detach().cpu().float(), first_convolution(encoder)
            share = images.shape[-1] / encoder.config["side"]
            is_padded = stem is not None and stem.padding not in ((0, 0), "valid")
            passes.append(TrunkPass(images, share, _gives_maps(encoder), is_padded))

    def track_gradients(trunk: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor] | None:
        if threading.get_ident() != thread:
            return None
        # The layers need gradients even if no weight does.
        return (inputs[0].detach().requires_grad_().clone(),)

    def keep_maps(trunk: nn.Module, inputs: object, maps: list[Tensor]) -> list[Tensor] | None:
        if threading.get_ident() != thread:
            return None
        passes[-1].layers = [each.detach().requires_grad_() for each in maps]
        return list(passes[-1].layers)

    def keep_layer(layer: nn.Module, inputs: object, output: object) -> None:
        states = output[0] if isinstance(output, tuple) else output
        if threading.get_ident() == thread and isinstance(states, Tensor):
            passes[-1].layers.append(states)

    with ExitStack() as hooks:
        for encoder in network.modules():
            if not isinstance(encoder, ImageEncoder):
                continue
            hooks.enter_context(encoder.register_forward_pre_hook(begin))
            if _gives_maps(encoder):
                hooks.enter_context(encoder.trunk.register_forward_hook(keep_maps))
                continue
            hooks.enter_context(encoder.trunk.register_forward_pre_hook(track_gradients))
            for layer in _blocks(encoder.trunk):
                hooks.enter_context(layer.register_forward_hook(keep_layer))
        yield passes


def as_grid(states: Tensor) -> Tensor | None:
    """Arrange a layer's output as (images, channels, side, side), or None if it has no layout.

    >>> import torch
    >>> [tuple(as_grid(torch.zeros(shape)).shape) for shape in [(1, 50, 8), (1, 7, 7, 8)]]
    [(1, 8, 7, 7), (1, 8, 7, 7)]
    """
    if states.ndim == 4 and states.shape[2] == states.shape[3]:
        return states
    if states.ndim == 4 and states.shape[1] == states.shape[2]:
        return states.permute(0, 3, 1, 2)
    if states.ndim == 3:
        side = math.isqrt(states.shape[1])
        if states.shape[1] - side**2 <= MOST_EXTRA_TOKENS:
            return states[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
    return None


def _gives_maps(encoder: ImageEncoder) -> bool:
    """The user's own module usually pools its maps itself, as a fine-tuned trunk does."""
    return encoder.config["frozen"] and encoder.trunk.description["library"] != "own"


def _blocks(trunk: nn.Module) -> set[nn.Module]:
    """Find the convolutions, and the blocks that a network keeps in sequences."""
    blocks: set[nn.Module] = set()
    for part in trunk.modules():
        if isinstance(part, nn.Conv2d):
            blocks.add(part)
        elif isinstance(part, nn.Sequential | nn.ModuleList):
            blocks.update(part.children())
    return blocks
