"""The encoder for images: resizing, normalisation, a trunk, and pooling of its feature maps."""

from __future__ import annotations

import copy
import math
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stairwise._errors import StairwiseError
from stairwise._inputs.base import Values
from stairwise._inputs.encoder import Batch, Encoder, Source
from stairwise._inputs.image import store, trunks
from stairwise._inputs.image.augment import Augmentation
from stairwise._inputs.image.values import ImageValues

# A grid keeps left apart from right; the global average suits images with no fixed layout.
FROZEN_GRIDS = (1, 4)


class ImageEncoder(Encoder):
    """Takes (rows, channels, side, side), as uint16 or as floats from 0 to 1."""

    compilable = True
    mean: Tensor
    std: Tensor

    def __init__(self, trunk: trunks.Trunk, config: dict[str, Any]) -> None:
        super().__init__()
        self.trunk, self.config = trunk, config
        own = trunk.description["library"] == "own"
        one_channel = config["channels"] == 1 and not config["frozen"] and not own
        if one_channel:
            trunks.make_grey(trunk)
        for name in ("mean", "std"):
            # Three values spread a grey image over three channels, as the trunk was trained.
            values = torch.tensor(trunk.description[name], dtype=torch.float32).view(1, -1, 1, 1)
            values = values.mean(dim=1, keepdim=True) if one_channel else values
            self.register_buffer(name, values, persistent=False)
        for part in self.modules():
            if isinstance(part, nn.Conv2d):
                part.weight.data = part.weight.data.contiguous(memory_format=torch.channels_last)
        self.width = self._trial_width()

    @classmethod
    def restore(cls, config: dict[str, Any], module: nn.Module | None) -> Self:
        description = config["trunk"]
        if description["library"] != "own":
            return cls(trunks.rebuild_trunk(description), config)
        if module is None:
            raise StairwiseError(
                "This model's backbone is your own module, and a model folder holds no code. "
                "Open it from Python with stairwise.load(folder, backbone=YourModule())."
            )
        return cls(trunks.Trunk(copy.deepcopy(module), description), config)

    def prepare(self, values: Values, cache: Path | None) -> Source:
        images = cast(ImageValues, values)
        pixels = images.pixels(self.config["side"], cache)

        def take(rows: np.ndarray) -> Batch:
            return (torch.from_numpy(pixels.take(rows, self.config["channels"])),)

        # An embedding is out of date as soon as its file decodes to other pixels.
        keys = [f"{key}/{store.RECIPE}" for key in images.keys]
        # A user's module can change while its weights stay, so its embeddings are not kept.
        own = self.config["trunk"]["library"] == "own"
        return Source(len(images), take, None if own else keys, pixels=self.config["size"] ** 2)

    def augment(self, batch: Batch, generator: torch.Generator) -> Batch:
        augmentation = Augmentation(**self.config["augmentation"])
        return (augmentation(_to_unit_range(batch[0]), self.config["size"], generator),)

    def mirror(self, batch: Batch) -> Batch:
        return (_to_unit_range(batch[0]).flip(-1),)

    def zoom(self, batch: Batch) -> Batch:
        side, mean_area = self.config["side"], (1 + self.config["augmentation"]["crop"]) / 2
        margin = round(side * (1 - math.sqrt(mean_area)) / 2)
        return (batch[0][..., margin : side - margin, margin : side - margin],)

    def example_batch(self, rows: int, generator: torch.Generator) -> dict[str, Tensor]:
        coarse = torch.rand(rows, self.config["channels"], 6, 6, generator=generator)
        return {"image": functional.interpolate(coarse, self.config["side"], mode="bilinear")}

    def input_recipe(self) -> dict[str, Any]:
        return {
            "channels": self.config["channels"],
            "side": self.config["side"],
            "how": "image: float32 (rows, channels, side, side), 0 for black to 1 for white. "
            "Turn it upright and squash all of it to the square with Pillow's bilinear filter. "
            "For DICOM, first apply the modality LUT and the VOI LUT or window, and invert "
            "MONOCHROME1. Normalisation is inside the file.",
        }

    def forward(self, images: Tensor) -> Tensor:
        x, size = _to_unit_range(images), self.config["size"]
        if x.shape[-1] != size:
            x = functional.interpolate(x, (size, size), mode="bilinear")
        x = ((x - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        features = []
        for output in self.trunk(x):
            if output.ndim == 4:
                features += [_pool(output, grid) for grid in self.config["grids"]]
            else:
                features.append(output.flatten(1))
        return torch.cat(features, dim=1)

    @torch.no_grad()
    def _trial_width(self) -> int:
        """Measure the width by a forward pass, since some networks misreport their own."""
        channels, size = self.config["channels"], self.config["size"]
        try:
            return self.eval()(torch.zeros(2, channels, size, size)).shape[1]
        except (RuntimeError, ValueError, AssertionError, TypeError, AttributeError) as error:
            raise StairwiseError(
                f"The backbone cannot turn images of {channels} x {size} x {size} into features: "
                f"{error}. Try another --size or --backbone."
            ) from error


def own_trunk(module: nn.Module, channels: int) -> trunks.Trunk:
    """Wrap a copy of the user's module. It gets pixels from 0 to 1, without normalisation."""
    if first := trunks.first_convolution(module):
        channels = first.in_channels
    description = {"library": "own", "mean": [0.0] * channels, "std": [1.0] * channels}
    return trunks.Trunk(copy.deepcopy(module), description)


def _to_unit_range(images: Tensor) -> Tensor:
    return images if images.is_floating_point() else images.float().div_(65535)


def _pool(maps: Tensor, grid: int) -> Tensor:
    if grid == 1:
        return maps.mean(dim=(2, 3))
    grid = min(grid, maps.shape[-1])
    # Apple's MPS refuses adaptive pooling unless the grid divides the map.
    pool = pool_by_slices if maps.device.type == "mps" else functional.adaptive_avg_pool2d
    return pool(maps, grid).flatten(1)


def pool_by_slices(maps: Tensor, grid: int) -> Tensor:
    """Compute `adaptive_avg_pool2d` as the means of its windows, one axis after the other."""
    for axis in (-2, -1):
        length, means = maps.shape[axis], []
        for cell in range(grid):
            start, stop = cell * length // grid, math.ceil((cell + 1) * length / grid)
            means.append(maps.narrow(axis, start, stop - start).mean(dim=axis))
        maps = torch.stack(means, dim=axis)
    return maps
