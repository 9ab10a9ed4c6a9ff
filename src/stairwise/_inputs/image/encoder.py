"""The encoders for images: augmentation, normalisation, a trunk, and pooling of its maps."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stairwise._errors import StairwiseError
from stairwise._inputs.base import Values
from stairwise._inputs.encoder import Batch, Encoder, Source
from stairwise._inputs.image import store, trunks
from stairwise._inputs.image.decoding import WHITE
from stairwise._inputs.image.display import Display
from stairwise._inputs.image.values import ImageSets, ImageValues
from stairwise._inputs.membership import EMPTY_SLOT

# A grid keeps left apart from right; the global average suits images with no fixed layout.
FROZEN_GRIDS = (1, 4)
# A training step reads at most this many of a case's images, which are drawn anew each time.
MOST_TRAINED_IMAGES = 32
IMAGES_AT_ONCE = 64
CROP_TRIES = 10


class ImageEncoder(Encoder):
    """Takes (rows, channels, side, side), as uint16 or as floats from 0 to 1."""

    kind = "image"
    compilable = True
    mean: Tensor
    std: Tensor

    def __init__(self, trunk: trunks.Trunk, config: dict[str, Any]) -> None:
        super().__init__()
        self.trunk, self.config = trunk, config
        own = trunk.description["library"] == "own"
        is_grey = trunks.is_grey(trunk)
        one_channel = is_grey or (config["channels"] == 1 and not config["frozen"] and not own)
        self._is_averaged = one_channel and not is_grey
        if self._is_averaged:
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

    def keep_response(self) -> None:
        """Turn the mean of the RGB weights, which shows a third of the contrast, into their sum."""
        if self._is_averaged:
            cast(nn.Conv2d, trunks.first_convolution(self.trunk)).weight.data *= 3
            self._is_averaged = False

    def prepare(self, values: Values, cache: Path | None) -> Source:
        images = cast(ImageValues, values)
        pixels = images.pixels(self.config["side"], cache)

        def take(rows: np.ndarray) -> Batch:
            return (torch.from_numpy(pixels.take(rows, self.config["channels"])),)

        # An embedding is out of date as soon as its file decodes to other pixels.
        keys = [f"{key}/{store.RECIPE}" for key in images.keys]
        # A user's module can change while its weights stay, so its embeddings are not kept.
        own = self.config["trunk"]["library"] == "own"
        # A whole network has many weights in its last stage, which a larger batch reads less often.
        area = self.config["size"] ** 2 // (1 if self.config["frozen"] else 4)
        return Source(len(images), take, None if own else keys, pixels=area)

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

    def present(self, *batch: Tensor) -> Tensor:
        pixels = batch[0].flatten(2)
        # Resizing a blank image can leave rounding errors, far below one step of 16 bits.
        return (pixels.amax(2) - pixels.amin(2)).amax(1, keepdim=True) > 1e-6

    def input_recipe(self) -> dict[str, Any]:
        views = range(len(self.config.get("displays", ())))
        displays = [Display.of_model(self.config, role) for role in views]
        return {
            "channels": self.config["channels"],
            "side": self.config["side"],
            "how": "image: float32 (rows, channels, side, side), 0 for black to 1 for white. "
            "Turn it upright and squash all of it to the square with Pillow's bilinear filter. "
            "For DICOM, first apply the modality LUT, then the window, and invert MONOCHROME1. "
            "displays says, for each view, how to read files. Where it gives no window, apply "
            "the file's own VOI LUT or window. Normalisation is inside the file.",
            "displays": [
                {"window": each.window and each.window._asdict(), "how": each.describe()}
                for each in displays
            ],
        }

    def forward(self, images: Tensor) -> Tensor:
        x, size = _to_unit_range(images), self.config["size"]
        if x.shape[-1] != size:
            x = functional.interpolate(x, (size, size), mode="bilinear")
        x = ((x - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return self.pool(self.trunk(x))

    def pool(self, outputs: list[Tensor]) -> Tensor:
        """Turn the trunk's outputs into features. Maps are averaged on each of the grids."""
        features = []
        for output in outputs:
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
    return images if images.is_floating_point() else images.float().div_(WHITE)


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


class SetEncoder(Encoder):
    """The encoder for cases of several images. One image encoder reads them all.

    It takes images (rows, slots, channels, side, side) from 0 to 1, and their roles (rows, slots).
    `has_volumes` records that it was trained on volumes.
    """

    kind = "image"
    batch_length = 2

    def __init__(self, images: ImageEncoder, roles: int, has_volumes: bool) -> None:
        super().__init__()
        self.images, self.roles, self.has_volumes = images, roles, has_volumes
        self.width = images.width

    @property
    def config(self) -> dict[str, Any]:  # type: ignore[override]
        return self.images.config | {"sets": {"roles": self.roles, "has_volumes": self.has_volumes}}

    def item_encoder(self) -> ImageEncoder:
        return self.images

    def prepare(self, values: Values, cache: Path | None) -> Source:
        sets, config = cast(ImageSets, values), self.images.config
        pixels, members = sets.images.pixels(config["side"], cache), sets.members

        def take(rows: np.ndarray) -> Batch:
            slots = members.slots(rows)
            shape = (*slots.shape, config["channels"], config["side"], config["side"])
            images, is_filled = np.zeros(shape, np.float32), slots != EMPTY_SLOT
            stored = pixels.take(slots[is_filled], config["channels"])
            images[is_filled] = stored / np.float32(WHITE)
            return torch.from_numpy(images), torch.from_numpy(members.slot_roles(slots))

        return Source(
            len(sets),
            take,
            order=np.argsort(-members.counts, kind="stable"),
            item_counts=members.counts,
            pixels=config["size"] ** 2,
        )

    def forward(self, images: Tensor, roles: Tensor) -> Tensor:
        flags = (roles[..., None] == torch.arange(self.roles, device=roles.device)).float()
        if torch.compiler.is_exporting():
            # An exported graph cannot skip the empty slots, since its shapes must not follow data.
            features = self.images(images.flatten(0, 1)).reshape(*roles.shape, self.width)
            return torch.cat([features, flags], dim=-1)
        is_filled = roles != EMPTY_SLOT
        present = images[is_filled]
        parts = [present] if self.training else present.split(IMAGES_AT_ONCE)
        features = flags.new_zeros(*roles.shape, self.width)
        features[is_filled] = torch.cat([self.images(part) for part in parts]).float()
        return torch.cat([features, flags], dim=-1)

    def per_case(self, features: Tensor) -> Tensor:
        is_filled = features[..., self.width :].sum(dim=-1, keepdim=True)
        return (features[..., : self.width] * is_filled).sum(dim=1) / is_filled.sum(dim=1)

    def augment(self, batch: Batch, generator: torch.Generator) -> Batch:
        images, roles = batch
        if roles.shape[1] > MOST_TRAINED_IMAGES:
            lots = torch.rand(roles.shape, generator=generator, device=roles.device)
            drawn = (lots + (roles == EMPTY_SLOT)).argsort(dim=1)[:, :MOST_TRAINED_IMAGES]
            rows = torch.arange(len(roles), device=roles.device)[:, None]
            images, roles = images[rows, drawn], roles[rows, drawn]
        (varied,) = self.images.augment((images.flatten(0, 1),), generator)
        return varied.unflatten(0, roles.shape), roles

    def mirror(self, batch: Batch) -> Batch:
        return *self.images.mirror(batch), batch[1]

    def zoom(self, batch: Batch) -> Batch:
        return *self.images.zoom(batch), batch[1]

    def example_batch(self, rows: int, generator: torch.Generator) -> dict[str, Tensor]:
        slots = self.roles + 1 + rows % 4
        images = self.images.example_batch(rows * slots, generator)["image"]
        roles = torch.randint(self.roles, (rows, slots), generator=generator)
        roles[0, -1] = EMPTY_SLOT
        return {"images": images.unflatten(0, (rows, slots)), "roles": roles}

    def present(self, *batch: Tensor) -> Tensor:
        images, roles = batch
        is_telling = self.images.present(images.flatten(0, 1)).reshape(*roles.shape, 1)
        return (is_telling & (roles[..., None] == torch.arange(self.roles))).any(dim=1)

    def free_axes(self) -> dict[str, tuple[str, ...]]:
        return dict.fromkeys(("images", "roles"), ("slots",))

    def input_recipe(self) -> dict[str, Any]:
        recipe = self.images.input_recipe()
        how = (
            "images: (rows, slots, channels, side, side), with each of a case's images or slices "
            "in a slot. roles: int64 (rows, slots), the position of each image's column in "
            "--image, from 0, or -1 in an empty slot. Prepare each image as follows."
        )
        return recipe | {"roles": self.roles, "how": f"{how} {recipe['how']}"}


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
    """The strength of each augmentation. Call it to augment a batch and resize it to `size`.

    These are the framework paper's. torchvision would give every image of a batch the same random
    parameters; here each has its own. Rotation, crop and resizing are combined in one affine map,
    so each image is interpolated once.
    """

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
