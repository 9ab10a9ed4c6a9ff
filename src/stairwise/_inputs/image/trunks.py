"""One interface for image networks from timm, from transformers or from the user.

A trunk is a network without its classification head. It maps normalised images to a list of
tensors: the feature maps of two middle stages if it is frozen, and only the pooled features if it
is fine-tuned. Its `description` is JSON from which the architecture can be rebuilt offline.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stairwise._errors import StairwiseError
from stairwise._inputs import pretrained
from stairwise._inputs.backbone_names import is_folder, public_name
from stairwise._inputs.image import hugging_face
from stairwise._progress import muted


class Trunk(nn.Module):
    def __init__(self, network: nn.Module, description: dict[str, Any]) -> None:
        super().__init__()
        self.network, self.description = network, description

    def forward(self, images: Tensor) -> list[Tensor]:
        output = self.network(images)
        maps = list(output) if isinstance(output, list | tuple) else [output]
        if getattr(self.network, "output_fmt", None) == "NHWC":
            return [x.permute(0, 3, 1, 2) if x.ndim == 4 else x for x in maps]
        return maps

    def stages_read(self) -> str:
        """Name the layers whose outputs a frozen trunk returns, for the methods of a paper."""
        if stages := self.description.get("stages"):
            return f"the hidden states {' and '.join(map(str, stages))}"
        if self.description["library"] == "timm":
            features: Any = self.network.feature_info
            return f"the outputs of {' and '.join(features.module_name())}"
        return "its output"


class TransformersTrunk(Trunk):
    def forward(self, images: Tensor) -> list[Tensor]:
        return hugging_face.features(self.network, images, self.description)


def load_trunk(name: str, *, frozen: bool, size: int) -> Trunk:
    """Load a pretrained trunk, given a timm name, a Hugging Face name or a local folder."""
    if name.startswith("local-dir:"):
        name = name.removeprefix("local-dir:")
        if not Path(name).is_dir():
            raise StairwiseError(f"--backbone {name}: there is no such folder.")
    with pretrained.loading(name):
        if is_folder(name):
            pretrained.check_folder(name)
            if "architecture" in _folder_config(name):
                return _load_timm(f"local-dir:{name}", frozen, size)
        elif name.startswith("timm/"):
            return _load_timm(f"hf-hub:{name}", frozen, size)
        elif "/" not in name or name.startswith("hf-hub:"):
            return _load_timm(name, frozen, size)
        return _load_transformers(name, frozen, size)


def rebuild_trunk(description: dict[str, Any]) -> Trunk:
    """Build the described architecture, with random weights."""
    if description["library"] == "transformers":
        return TransformersTrunk(hugging_face.rebuild(description["model"]), description)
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
        pretrained_cfg, architecture = stored["pretrained_cfg"], stored["architecture"]
        arguments = stored.get("model_args", {})
        # Name the file, or timm might unpickle a .bin or .pth file from the same folder.
        overlay = {"source": "", "file": str(_weights_in(Path(plain))), "custom_load": False}
    elif source:
        pretrained_cfg, architecture, arguments = timm.models.load_model_config_from_hf(plain)
    elif timm.is_model(name):
        architecture = timm.models.get_arch_name(name)
        pretrained_cfg = vars(timm.models.get_pretrained_cfg(name, allow_unregistered=False))
    else:
        raise StairwiseError(
            f"--backbone {name}: there is no such timm model or folder. Try resnet50, resnet18, "
            "or a Hugging Face name with its owner, such as google/vit-base-patch16-224."
        )
    arguments = {**arguments, "num_classes": 0}
    if pretrained_cfg.get("fixed_input_size"):
        arguments["img_size"] = size
    if frozen:
        with torch.device("meta"):
            skeleton: Any = timm.create_model(architecture, **arguments)
        stages = list(skeleton.feature_info)
        uniform = len({stage["reduction"] for stage in stages}) == 1
        indices = _middle_stages(len(stages), uniform=uniform)
        arguments |= {"features_only": True, "out_indices": indices}
    # timm warns about the unused weights of the last stage, which a frozen trunk omits.
    with muted("timm"):
        network = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments
        )
    tag = f".{pretrained_cfg['tag']}" if pretrained_cfg.get("tag") else ""
    return Trunk(
        network,
        {
            "library": "timm",
            "architecture": architecture,
            "arguments": arguments,
            "weights": architecture + tag,
            "mean": list(pretrained_cfg["mean"]),
            "std": list(pretrained_cfg["std"]),
        },
    )


def _load_transformers(name: str, frozen: bool, size: int) -> Trunk:
    network, model = hugging_face.load_image_encoder(name)
    description = {
        "library": "transformers",
        "model": model,
        "stages": [],
        "weights": public_name(name),
        **hugging_face.normalisation(name),
    }
    trial = hugging_face.trial_pass(name, network, size)
    if frozen:
        candidates, uniform = hugging_face.stages(name, network, trial)
        chosen = _middle_stages(len(candidates), uniform=uniform)
        description["stages"] = [candidates[stage] for stage in chosen]
    description |= hugging_face.layout(name, network, trial, description["stages"])
    return TransformersTrunk(network, description)


def _middle_stages(count: int, *, uniform: bool) -> list[int]:
    """Choose the two stages before the last, or of uniform blocks, those at 1/2 and 3/4 depth."""
    chosen = (count // 2 - 1, 3 * count // 4 - 1) if uniform else (count - 3, count - 2)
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
