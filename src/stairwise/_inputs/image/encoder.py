"""The backbone for images: resizing, normalisation, a trunk, and pooling of its feature maps."""

from __future__ import annotations

import copy
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stairwise._errors import StairwiseError
from stairwise._inputs.base import Inputs
from stairwise._inputs.encoder import Backbone, Batch, NeckShape, Recipe, Source
from stairwise._inputs.image import trunks
from stairwise._inputs.image.augment import Augmentation
from stairwise._inputs.image.values import ImageInputs, stored_side
from stairwise._options import Settings

# A grid keeps left apart from right; the global average suits images with no fixed layout.
GRIDS = (1, 4)
NECK = NeckShape(hidden=(64,), dropout=0.1, input_dropout=0.2, components=512)


class ImageBackbone(Backbone):
    """Takes (rows, channels, side, side), as uint16 or as floats from 0 to 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, trunk: trunks.Trunk, config: dict[str, Any]) -> None:
        super().__init__()
        self.trunk, self.config, self.image_side = trunk, config, config["side"]
        self.neck = NECK if config["frozen"] else None
        self.augmentation = Augmentation(**config["augmentation"])
        own = trunk.description["library"] == "own"
        single = config["channels"] == 1 and not config["frozen"] and not own
        if single:
            trunks.make_grey(trunk)
        for name in ("mean", "std"):
            # Three values spread a grey image over three channels, as the trunk was trained.
            values = torch.tensor(trunk.description[name], dtype=torch.float32).view(1, -1, 1, 1)
            values = values.mean(dim=1, keepdim=True) if single else values
            self.register_buffer(name, values, persistent=False)
        for part in self.modules():
            if isinstance(part, nn.Conv2d):
                part.weight.data = part.weight.data.contiguous(memory_format=torch.channels_last)
        self.width = self._trial_width()

    @classmethod
    def start(cls, name: str, settings: Settings, training: Inputs) -> Self:
        trunk = trunks.load_trunk(name, frozen=settings.mode == "frozen", size=settings.size)
        about = f"{trunk.description['library']}'s pretrained {trunk.description['weights']}"
        return cls._around(trunk, about, settings, len(training))

    @classmethod
    def start_from(cls, module: nn.Module, settings: Settings, training: Inputs) -> Self:
        """Wrap a copy of the user's module, which gets values from 0 to 1, not normalised."""
        first = trunks.first_convolution(module)
        channels = first.in_channels if first else settings.channels or 3
        description = {"library": "own", "mean": [0.0] * channels, "std": [1.0] * channels}
        settings = settings.model_copy(update={"channels": channels})
        trunk = trunks.Trunk(copy.deepcopy(module), description)
        return cls._around(trunk, "The user's own module", settings, len(training))

    @classmethod
    def _around(cls, trunk: trunks.Trunk, about: str, settings: Settings, rows: int) -> Self:
        frozen = settings.mode == "frozen"
        how = (
            "frozen; its feature maps are averaged whole and on a grid" if frozen else "fine-tuned"
        )
        varied = Augmentation(*(getattr(settings, field.name) for field in fields(Augmentation)))
        config = {
            "trunk": trunk.description,
            "frozen": frozen,
            "grids": list(GRIDS) if frozen else [1],
            "channels": settings.channels,
            "size": settings.size,
            "side": stored_side(settings),
            "augmentation": asdict(varied),
            "about": f"{about}, {how}.",
        }
        backbone = cls(trunk, config)
        attends = any("Attention" in type(part).__name__ for part in trunk.modules())
        backbone.recipe = (
            Recipe.for_heads(rows)
            if frozen
            else Recipe(30, 32, 5e-5 if attends else 5e-4, weight_decay=0.01, schedule="cosine")
        )
        return backbone

    @classmethod
    def restore(cls, config: dict[str, Any], module: nn.Module | None = None) -> Self:
        description = config["trunk"]
        if description["library"] != "own":
            return cls(trunks.rebuild_trunk(description), config)
        if module is None:
            raise StairwiseError(
                "This model's backbone is your own module, and a model folder holds no code. "
                "Open it from Python with stairwise.load(folder, backbone=YourModule())."
            )
        return cls(trunks.Trunk(copy.deepcopy(module), description), config)

    def prepare(self, inputs: Inputs, cache: Path | None) -> Source:
        images = cast(ImageInputs, inputs)
        pixels = images.pixels(self.image_side, cache)

        def take(rows: np.ndarray) -> Batch:
            return (torch.from_numpy(pixels.take(rows, self.config["channels"])),)

        # A user's module can change while its weights stay, so its embeddings are not kept.
        own = self.config["trunk"]["library"] == "own"
        return Source(len(images), take, None if own else list(images.keys))

    def augment(self, batch: Batch, generator: torch.Generator) -> Batch:
        return (self.augmentation(_unit(batch[0]), self.config["size"], generator),)

    def forward(self, images: Tensor) -> Tensor:
        x, size = _unit(images), self.config["size"]
        if x.shape[-1] != size:
            x = functional.interpolate(x, (size, size), mode="bilinear")
        x = ((x - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        features = []
        for found in self.trunk(x):
            if found.ndim == 4:
                features += [_pool(found, grid) for grid in self.config["grids"]]
            else:
                features.append(found.flatten(1))
        return torch.cat(features, dim=1)

    @torch.no_grad()
    def _trial_width(self) -> int:
        """A trial pass, since what a network says of its own width is not always its output's."""
        channels, size = self.config["channels"], self.config["size"]
        try:
            return self.eval()(torch.zeros(2, channels, size, size)).shape[1]
        except (RuntimeError, ValueError, AssertionError, TypeError, AttributeError) as error:
            raise StairwiseError(
                f"The backbone cannot turn images of {channels} x {size} x {size} into features: "
                f"{error}. Try another --size or --backbone."
            ) from error


def _unit(images: Tensor) -> Tensor:
    return images if images.is_floating_point() else images.float().div_(65535)


def _pool(maps: Tensor, grid: int) -> Tensor:
    if grid == 1:
        return maps.mean(dim=(2, 3))
    return functional.adaptive_avg_pool2d(maps, min(grid, maps.shape[-1])).flatten(1)
