"""The encoder for cases of several images. One image encoder reads them all."""

from __future__ import annotations

from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from stairwise._inputs.base import Values
from stairwise._inputs.encoder import Batch, Encoder, Source
from stairwise._inputs.image.encoder import ImageEncoder
from stairwise._inputs.image.pictures import WHITE
from stairwise._inputs.image.sets import ImageSets
from stairwise._inputs.membership import EMPTY_SLOT

# A training step reads at most this many of a case's images, which are drawn anew each time.
MOST_TRAINED_IMAGES = 32
IMAGES_AT_ONCE = 64


class SetEncoder(Encoder):
    """Takes images (rows, slots, channels, side, side) from 0 to 1, and their roles (rows, slots).

    `has_volumes` records that it was trained on volumes.
    """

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
            images[is_filled] = pixels.take(slots[is_filled], config["channels"]) / np.float32(
                WHITE
            )
            return torch.from_numpy(images), torch.from_numpy(members.slot_roles(slots))

        return Source(
            len(sets),
            take,
            order=np.argsort(-members.counts, kind="stable"),
            items_per_case=max(len(sets.images) // max(len(sets), 1), 1),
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

    def inputs_with_slots(self) -> list[str]:
        return ["images", "roles"]

    def input_recipe(self) -> dict[str, Any]:
        recipe = self.images.input_recipe()
        how = (
            "images: (rows, slots, channels, side, side), with each of a case's images or slices "
            "in a slot. roles: int64 (rows, slots), the position of each image's column in "
            "--image, from 0, or -1 in an empty slot. Prepare each image as follows."
        )
        return recipe | {"roles": self.roles, "how": f"{how} {recipe['how']}"}
