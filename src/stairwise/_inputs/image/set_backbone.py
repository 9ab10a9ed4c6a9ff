"""Adapt a backbone of single images, its recipe and its description to cases of several."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from stairwise._inputs.base import Backbone, Values
from stairwise._inputs.image.sets import ImageSets
from stairwise._options import Mode

if TYPE_CHECKING:
    from stairwise._inputs.image.encoder import ImageEncoder


def for_sets(backbone: Backbone, training: Values, mode: Mode) -> Backbone:
    """Return the backbone as it is, unless the training cases have several images."""
    if not isinstance(training, ImageSets):
        return backbone
    from stairwise._inputs.image.set_encoder import MOST_TRAINED_IMAGES, SetEncoder

    roles, counts, recipe = len(training.views), training.members.counts, backbone.recipe
    items = "slices" if training.has_volumes else "images"
    about = (
        f"{backbone.about} It read each of a case's {items} (median {np.median(counts):g}, at "
        f"most {counts.max()}). Networks pooled them by attention (Ilse et al., 2018)"
        f"{', with a place for each view' if roles > 1 else ''}; other methods read their mean."
    )
    if mode == "finetune":
        images = np.minimum(counts, MOST_TRAINED_IMAGES).mean()
        recipe = replace(recipe, batch_size=max(round(recipe.batch_size / images), 4))
        if counts.max() > MOST_TRAINED_IMAGES:
            about += f" A training step drew at most {MOST_TRAINED_IMAGES} of them."
    encoder = SetEncoder(cast("ImageEncoder", backbone.encoder), roles, training.has_volumes)
    neck = replace(backbone.neck, roles=roles)
    return replace(backbone, encoder=encoder, about=about, recipe=recipe, neck=neck)
