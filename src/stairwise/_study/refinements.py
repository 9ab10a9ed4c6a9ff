"""Decide which of a recipe's refinements a study uses: as requested, or as it did before."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from stairwise._cohort.splits import Partition
from stairwise._inputs.base import Backbone
from stairwise._options.presets import BEST_AVERAGING, BEST_WARMUP
from stairwise._options.recipe import RECIPE_OPTIONS, REFINEMENTS, Recipe
from stairwise._study.request import Request
from stairwise._study.workspace import TrainingKey

Backbones = dict[str, dict[Partition, Backbone]]

# A linear head has its own optimiser and penalty, so it would ignore these options.
OPTIMISER_OPTIONS = frozenset(RECIPE_OPTIONS) - {"class_weight"}


def refine(backbones: Backbones, change: Callable[[str, Backbone], Recipe]) -> Backbones:
    """Return the backbones with each recipe changed. `change` also gets the backbone's name."""
    return {
        name: {
            partition: replace(backbone, recipe=change(name, backbone))
            for partition, backbone in by_partition.items()
        }
        for name, by_partition in backbones.items()
    }


def as_requested(backbone: Backbone, name: str, request: Request) -> Recipe:
    """Add the preset's refinements, and leave validation no choice that the user has made."""
    options, recipe = request.options, backbone.recipe
    if (
        options.training.preset == "best"
        and options.mode == "finetune"
        and options.input.pretrained
    ):
        is_cropped = options.flat().get("crop", 1) < 1
        return replace(
            recipe,
            lr=backbone.warm_lr or recipe.lr,
            zoom=is_cropped,
            warmup=BEST_WARMUP,
            averaging=BEST_AVERAGING,
        )
    # A format-1 settings file does not say what was asked, so a changed default counts as well.
    final = recipe.overridden(options.training, name)
    if any(
        option in request.asked or getattr(final, option) != getattr(recipe, option)
        for option in OPTIMISER_OPTIONS
    ):
        return replace(recipe, choose_head=False)
    return recipe


def as_recorded(recipe: Recipe, key: TrainingKey) -> Recipe:
    """Use the refinements of a folder's earlier trainings. Those of format 1 had none."""
    recorded = {name: key.settings.get(name, unused) for name, unused in REFINEMENTS.items()}
    return replace(recipe, **recorded)
