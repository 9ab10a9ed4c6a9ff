"""Image networks from timm, from transformers or from the user, behind one interface.

A trunk maps normalised images to a list of tensors. Frozen, these are the feature maps of two
middle stages; else the list holds the pooled features alone. A JSON `description` rebuilds it.
"""

from __future__ import annotations

import inspect
import json
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stairwise._errors import StairwiseError
from stairwise._inputs import pretrained
from stairwise._progress import muted


class Trunk(nn.Module):
    def __init__(self, network: nn.Module, description: dict[str, Any]) -> None:
        super().__init__()
        self.network, self.description = network, description

    def forward(self, images: Tensor) -> list[Tensor]:
        found = self.network(images)
        maps = list(found) if isinstance(found, list | tuple) else [found]
        if getattr(self.network, "output_fmt", None) == "NHWC":
            return [x.permute(0, 3, 1, 2) if x.ndim == 4 else x for x in maps]
        return maps


class TransformersTrunk(Trunk):
    def forward(self, images: Tensor) -> list[Tensor]:
        stages = self.description["stages"]
        options = {"output_hidden_states": bool(stages)}
        if "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters:
            options["interpolate_pos_encoding"] = True
        found = self.network(pixel_values=images, **options)
        if stages:
            return [_as_map(found.hidden_states[stage]) for stage in stages]
        pooled = getattr(found, "pooler_output", None)
        last = found.last_hidden_state
        return [pooled if pooled is not None else last[:, 0] if last.ndim == 3 else last]


def _as_map(states: Tensor) -> Tensor:
    """Lay a transformer's patch tokens, which follow its class tokens, out as a square."""
    if states.ndim == 4:
        return states
    side = math.isqrt(states.shape[1])
    return states[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))


def load_trunk(name: str, *, frozen: bool, size: int) -> Trunk:
    """A pretrained trunk by timm name, Hugging Face name or local folder."""
    with pretrained.loading(name):
        if Path(name).is_dir():
            pretrained.check_folder(name)
            if "architecture" in _folder_config(name):
                return _load_timm(f"local-dir:{name}", frozen, size)
        elif name.startswith("timm/"):
            return _load_timm(f"hf-hub:{name}", frozen, size)
        elif "/" not in name or name.startswith("hf-hub:"):
            return _load_timm(name, frozen, size)
        return _load_transformers(name, frozen)


def rebuild_trunk(description: dict[str, Any]) -> Trunk:
    if description["library"] == "transformers":
        return TransformersTrunk(pretrained.rebuild(description["model"]), description)
    import timm

    # The entry point, unlike `create_model`, takes no hub name and no checkpoint path.
    build = timm.models.model_entrypoint(description["architecture"])
    return Trunk(build(pretrained=False, **description["arguments"]), description)


def _folder_config(folder: str) -> dict[str, Any]:
    return json.loads((Path(folder) / "config.json").read_bytes())


def _weights_in(folder: Path) -> Path:
    usual = folder / "model.safetensors"
    return usual if usual.exists() else min(folder.glob("*.safetensors"))


def _load_timm(name: str, frozen: bool, size: int) -> Trunk:
    import timm

    source, plain = timm.models.parse_model_name(name)
    arguments: dict[str, Any] = {}
    overlay = None
    if source == "local-dir":
        stored = _folder_config(plain)
        card, architecture = stored["pretrained_cfg"], stored["architecture"]
        arguments = stored.get("model_args", {})
        # Left to choose, timm would unpickle a .bin or .pth file that lies beside this one.
        overlay = {"source": "", "file": str(_weights_in(Path(plain))), "custom_load": False}
    elif source:
        card, architecture, arguments = timm.models.load_model_config_from_hf(plain)
    elif timm.is_model(name):
        architecture = timm.models.get_arch_name(name)
        card = vars(timm.models.get_pretrained_cfg(name, allow_unregistered=False))
    else:
        raise StairwiseError(
            f"--backbone {name}: there is no such timm model or folder. Try resnet50, resnet18, "
            "or a Hugging Face name with its owner, such as google/vit-base-patch16-224."
        )
    arguments = {**arguments, "num_classes": 0}
    if card.get("fixed_input_size"):
        arguments["img_size"] = size
    if frozen:
        with torch.device("meta"):
            outline: Any = timm.create_model(architecture, **arguments)
        stages = list(outline.feature_info)
        even = len({stage["reduction"] for stage in stages}) == 1
        arguments |= {"features_only": True, "out_indices": _middle(len(stages), even=even)}
    # timm remarks on the weights of the last stage, which a frozen trunk leaves out on purpose.
    with muted("timm"):
        network = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments
        )
    tag = f".{card['tag']}" if card.get("tag") else ""
    return Trunk(
        network,
        {
            "library": "timm",
            "architecture": architecture,
            "arguments": arguments,
            "weights": architecture + tag,
            "mean": list(card["mean"]),
            "std": list(card["std"]),
        },
    )


def _load_transformers(name: str, frozen: bool) -> Trunk:
    network = pretrained.load(name, extra="transformers")
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    stages: list[int] = []
    if frozen:
        depths = getattr(network.config, "depths", None)
        count = len(depths) if depths else network.config.num_hidden_layers
        # Hidden state 0 is the embedding.
        stages = [stage + 1 for stage in _middle(count, even=not depths)]
    description = {
        "library": "transformers",
        "model": pretrained.describe(network),
        "stages": stages,
        "weights": pretrained.public_name(name),
        "mean": list(processor.image_mean),
        "std": list(processor.image_std),
    }
    return TransformersTrunk(network, description)


def _middle(count: int, *, even: bool) -> list[int]:
    """The two stages before the last; of equal blocks, those at a half and three quarters."""
    chosen = (count // 2 - 1, 3 * count // 4 - 1) if even else (count - 3, count - 2)
    return sorted({max(stage, 0) for stage in chosen})


def first_convolution(network: nn.Module) -> nn.Conv2d | None:
    return next((part for part in network.modules() if isinstance(part, nn.Conv2d)), None)


def make_grey(trunk: Trunk) -> None:
    """Average the first layer's RGB weights, as the paper does. timm would sum them."""
    first = first_convolution(trunk)
    if first is None or first.in_channels != 3 or first.groups != 1:
        raise StairwiseError("This backbone cannot be given one channel. Add --channels 3.")
    first.weight = nn.Parameter(first.weight.detach().mean(dim=1, keepdim=True))
    first.in_channels = 1
    for part in trunk.modules():
        # transformers' embeddings check the input against this.
        if getattr(part, "num_channels", None) == 3:
            vars(part)["num_channels"] = 1
