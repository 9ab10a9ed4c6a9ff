"""The framework paper's random augmentations, applied to a whole batch at once.

torchvision would give every image of a batch the same random parameters. Here each has its own.
Rotation, crop and resizing are combined in one affine map, so each image is interpolated once.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

CROP_TRIES = 10


class Draw(NamedTuple):
    """Random parameters per image. Lengths are fractions of the side; angles are radians."""

    angle: Tensor  # Anticlockwise.
    left: Tensor
    top: Tensor
    width: Tensor
    height: Tensor
    mirrored: Tensor
    brightness: Tensor


@dataclass(frozen=True)
class Augmentation:
    """The strength of each augmentation. Call it to augment a batch and resize it to `size`."""

    rotation: float
    aspect: float
    crop: float
    brightness: float
    noise: float
    flip: bool

    def __call__(self, images: Tensor, size: int, generator: torch.Generator) -> Tensor:
        augmented = transform(images, self.draw(len(images), generator), size)
        if self.noise:
            noise = torch.randn(augmented.shape, generator=generator, device=augmented.device)
            augmented.add_(noise, alpha=self.noise)
        return augmented

    def draw(self, count: int, generator: torch.Generator) -> Draw:
        """Sample the parameters of `count` images."""

        def uniform(low: float, high: float, *shape: int) -> Tensor:
            empty = torch.empty(count, *shape, device=generator.device)
            return empty.uniform_(low, high, generator=generator)

        # As in torchvision, take the first random crop that fits, or else the whole image.
        area = uniform(self.crop, 1, CROP_TRIES)
        ratio = uniform(-math.log(self.aspect), math.log(self.aspect), CROP_TRIES).exp()
        sides = torch.stack([area * ratio, area / ratio]).sqrt()
        sides = functional.pad(sides, (0, 1), value=1.0)
        first = (sides <= 1).all(dim=0).float().argmax(dim=1)
        width, height = sides.gather(2, first.view(1, -1, 1).expand(2, -1, 1)).squeeze(2)
        return Draw(
            angle=uniform(-math.radians(self.rotation), math.radians(self.rotation)),
            left=uniform(0, 1) * (1 - width),
            top=uniform(0, 1) * (1 - height),
            width=width,
            height=height,
            mirrored=uniform(0, 1) < (0.5 if self.flip else 0),
            brightness=uniform(1 - self.brightness, 1 + self.brightness),
        )


def transform(images: Tensor, draw: Draw, size: int) -> Tensor:
    """Rotate, crop, resize, mirror and brighten square images whose values are 0 to 1."""
    steps = (torch.arange(size, device=images.device) + 0.5) / size
    across = torch.where(draw.mirrored[:, None], 1 - steps, steps)
    x = (2 * (draw.left[:, None] + draw.width[:, None] * across) - 1)[:, None, :]
    y = (2 * (draw.top[:, None] + draw.height[:, None] * steps) - 1)[:, :, None]
    cos, sin = draw.angle.cos()[:, None, None], draw.angle.sin()[:, None, None]
    grid = torch.stack([cos * x - sin * y, sin * x + cos * y], dim=-1)
    resampled = functional.grid_sample(images, grid, align_corners=False)
    return resampled.mul_(draw.brightness[:, None, None, None]).clamp_(0, 1)
