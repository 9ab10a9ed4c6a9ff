"""What each --preset stands for, and the plans among which --time-limit chooses."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any, NamedTuple

BOTH_MODES = "frozen,finetune"
BLENDED_NETWORKS = ("condor", "softmax", "blend")
BLENDED_LEARNERS = ("condor", "cumulative-link", "proportional-odds", "boosting", "blend")


class Preset(NamedTuple):
    """Defaults for one kind of input. Those in `finetuning` are dropped under --mode frozen."""

    options: dict[str, Any]
    finetuning: dict[str, Any] | None = None


PRESETS = {
    ("best", "image"): Preset({"methods": BLENDED_NETWORKS}, {"mode": BOTH_MODES}),
    ("best", "text"): Preset({"methods": BLENDED_NETWORKS}, {"mode": BOTH_MODES, "epochs": 4}),
    ("best", "table"): Preset(
        {
            "methods": ("paper", "coral", "softmax", *BLENDED_LEARNERS),
            "backbone": ("mlp", "linear"),
            "repeats": 3,
        }
    ),
    ("best", "series"): Preset({"methods": BLENDED_LEARNERS}),
    # The paper's other settings are the defaults of fine-tuning.
    ("paper", "image"): Preset(
        {"methods": ("paper",), "backbone": ("resnet50", "google/vit-base-patch16-224")},
        {"mode": "finetune", "epochs": 30, "channels": 1}
        | {"crop": 0.08, "aspect": 4 / 3, "rotation": 15, "brightness": 0.4},
    ),
}
# The fields of a recipe that all presets but `paper` set for fine-tuning a pretrained network.
REFINEMENTS = frozenset({"warmup", "averaging", "zoom", "stem", "shared_by"})
WARMUP, AVERAGING = 0.1, 0.1

# torchvision's weights validate better than timm's default ones: see docs/results.md.
QUICK_RESNET, DEFAULT_RESNET = "resnet18.tv_in1k", "resnet50.tv_in1k"
LADDERS: dict[str, tuple[dict[str, Any], ...]] = {
    "image": (
        {"backbone": QUICK_RESNET, "size": 128, "folds": 2},
        {"backbone": QUICK_RESNET, "size": 128, "folds": 3},
        {"backbone": QUICK_RESNET, "size": 160, "folds": 3},
        {"backbone": QUICK_RESNET, "size": 224, "folds": 3},
        {"backbone": QUICK_RESNET, "size": 224, "folds": 5, "repeats": 2},
        {"backbone": DEFAULT_RESNET, "size": 224, "folds": 5},
        {"backbone": DEFAULT_RESNET, "size": 320, "folds": 5},
        {"backbone": DEFAULT_RESNET, "size": 320, "folds": 5, "repeats": 3},
    ),
    "text": (
        {"backbone": "sentence-transformers/all-MiniLM-L6-v2", "folds": 2},
        {"backbone": "sentence-transformers/all-MiniLM-L6-v2", "folds": 3},
        {"backbone": "sentence-transformers/all-MiniLM-L12-v2", "folds": 3},
        {"backbone": "sentence-transformers/all-MiniLM-L12-v2", "folds": 5},
    ),
}
"""By kind of input, the plans of --time-limit, cheapest first."""
MANY_CASES = 5000
_ATTO = {"backbone": "convnext_atto.d2_in1k", "size": 224, "epochs": 8}
_TINY = {"backbone": "convnext_tiny.in12k_ft_in1k", "size": 224, "epochs": 5}
LADDERS_FOR_MANY: dict[str, tuple[dict[str, Any], ...]] = {
    "image": (
        LADDERS["image"][0] | {"epochs": 8},
        _ATTO | {"folds": 3, "epochs": 4},
        _ATTO | {"folds": 3},
        _ATTO | {"folds": 5, "repeats": 2},
        _TINY | {"folds": 3},
        _TINY | {"folds": 5, "repeats": 2},
        _TINY | {"folds": 5, "repeats": 3, "size": 320},
    )
}
"""The same from `MANY_CASES` training cases on. There a ConvNeXt learns more than a ResNet in the
same time, and long trainings overfit, so the time goes to several short ones."""
FOLDS_LADDER = ({"folds": 2}, {"folds": 3}, {"folds": 5})
FROZEN_LADDERS: dict[str, tuple[dict[str, Any], ...]] = {
    "image": (
        {"backbone": "resnet18", "size": 128},
        {"backbone": "resnet18", "size": 224},
        {"backbone": DEFAULT_RESNET, "size": 224},
    ),
    "text": ({},),
}
"""The same for a study that fine-tunes nothing. They end at the defaults."""


def frozen_companions(kind: str) -> list[str]:
    """List the backbones that `best` blends, frozen. The one that adds most comes first."""
    if kind != "image":
        return []
    others = ["facebook/dinov2-small"] if find_spec("transformers") else []
    return [*others, DEFAULT_RESNET]


def preset_options(name: str, kind: str, asked_mode: str | None) -> dict[str, Any]:
    """Return the defaults that a preset sets for this kind of input."""
    other_kinds = Preset({"methods": ("paper",)} if name == "paper" else {})
    preset = PRESETS.get((name, kind), other_kinds)
    options = preset.options | ({} if asked_mode == "frozen" else preset.finetuning or {})
    if name == "best" and (backbones := frozen_companions(kind)[::-1]):
        options["backbone"] = backbones[:1] if asked_mode == "finetune" else backbones
    return options
