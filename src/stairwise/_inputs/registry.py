"""Networks that turn one kind of input into features."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from stairwise._options import Kind

if TYPE_CHECKING:
    from torch import nn

    from stairwise._inputs.encoder import Backbone

DEFAULT_BACKBONES: dict[Kind, str] = {
    "image": "resnet50",
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "table": "mlp",
    "series": "gru-d",
}


def backbone_class(kind: Kind) -> type[Backbone]:
    """Import one kind's backbone only: timm and transformers each take seconds to load."""
    return getattr(
        importlib.import_module(f"stairwise._inputs.{kind}.encoder"), f"{kind.title()}Backbone"
    )


def restore_backbone(kind: Kind, config: dict[str, Any], module: nn.Module | None) -> Backbone:
    """Rebuild a backbone, around the user's own image module if it was made of one."""
    if module is None:
        return backbone_class(kind).restore(config)
    from stairwise._inputs.image.encoder import ImageBackbone

    return ImageBackbone.restore(config, module)
