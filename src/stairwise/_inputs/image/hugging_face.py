"""Get feature maps and pooled features from the image encoders of the transformers library.

These encoders differ in preprocessing and in how they lay out their hidden states. A trial pass
finds that out once, and the trunk's description records it. An option that the description lacks
is off, so that models saved before the option existed compute what they always did.
"""

from __future__ import annotations

import inspect
import math
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from stairwise._errors import StairwiseError
from stairwise._inputs import pretrained

# Their hidden states are not patches in reading order, although the shapes suggest it.
_WITHOUT_FEATURE_MAPS = ("hiera",)


def load_image_encoder(name: str) -> tuple[Any, dict[str, Any]]:
    """Return a pretrained image encoder, and the JSON from which `rebuild` can build it."""
    model = pretrained.load(name, extra="transformers")
    from transformers import MODEL_MAPPING

    # CLIP, SigLIP and their relatives pair an image encoder with a text encoder.
    encoder = getattr(model, "vision_model", model)
    if "pixel_values" not in inspect.signature(encoder.forward).parameters:
        raise _refusal(name, f"{model.config.model_type} is not an image encoder")
    if encoder.config.model_type == "vit_mae":
        encoder.config.mask_ratio = 0.0  # A masked autoencoder drops patches, even in evaluation.
    if MODEL_MAPPING.get(type(encoder.config), None) is type(encoder) or encoder is model:
        return encoder, pretrained.describe(encoder)
    return encoder, pretrained.describe(model) | {"vision_model": True}


def rebuild(description: dict[str, Any]) -> Any:
    """Build the described image encoder offline, with random weights."""
    model = pretrained.rebuild(description)
    return model.vision_model if description.get("vision_model") else model


def normalisation(name: str) -> dict[str, Any]:
    """Return the `mean` and `std` that the model's image processor applies to values in 0 to 1.

    They are measured on a black and a white image, since processors also rescale, offset or skip
    the normalisation, each through options of its own.
    """
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    images = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white")]
    processed = processor(images, return_tensors="pt")["pixel_values"].double()
    if processed.ndim != 4:
        raise _refusal(name, "it takes patches or video frames, and not whole images")
    black, white = processed[:, :, processed.shape[2] // 2, processed.shape[3] // 2]
    mean, std = black / (black - white), 1 / (white - black)
    if getattr(processor, "do_flip_channel_order", False):
        return {"mean": _rounded(mean.flip(0)), "std": _rounded(std.flip(0)), "bgr": True}
    return {"mean": _rounded(mean), "std": _rounded(std)}


@torch.no_grad()
def trial_pass(name: str, encoder: Any, size: int) -> Any:
    """Return the encoder's output for one image. Refuse an encoder that fails or is random."""
    image = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    try:
        first, second = (_run(encoder, image, hidden_states=True) for _ in range(2))
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        native = getattr(encoder.config, "image_size", size)
        if isinstance(native, int) and native != size:
            raise StairwiseError(
                f"--backbone {name}: it cannot take images of {size} x {size} pixels. "
                f"Give --size {native}."
            ) from error
        raise _refusal(name, f"it fails on an image alone ({error})") from error
    if getattr(first, "last_hidden_state", None) is None:
        raise _refusal(name, "it gives no features of an image")
    if not torch.allclose(first.last_hidden_state, second.last_hidden_state, atol=1e-4):
        raise _refusal(name, "it gives different features each time for the same image")
    return first


def stages(name: str, encoder: Any, trial: Any) -> tuple[list[int], bool]:
    """Return the index of each stage's hidden state, and whether the stages are uniform blocks."""
    states = trial.get("hidden_states")
    if not states:
        raise _cannot_be_frozen(name)
    depths = getattr(encoder.config, "depths", None)
    count = len(depths) if depths else getattr(encoder.config, "num_hidden_layers", 0)
    if 0 < count <= len(states):
        return list(range(1, count + 1)), not depths  # Hidden state 0 is the embedding.
    # The configuration does not count the stages, so take the last state of each resolution.
    return list({state.shape[-2]: index for index, state in enumerate(states)}.values()), False


def layout(name: str, encoder: Any, trial: Any, chosen: list[int]) -> dict[str, Any]:
    """Return the options that `features` needs to read this encoder's output."""
    options: dict[str, Any] = {}
    states = [trial.hidden_states[stage] for stage in chosen] or [trial.last_hidden_state]
    if states[0].ndim == 4 and states[0].shape[2] != states[0].shape[3]:
        options["channels_last"] = True
    if registers := getattr(encoder.config, "num_register_tokens", 0):
        options["registers"] = registers
    if states[0].ndim != 3:
        return options
    tokens = states[0].shape[1] - registers
    class_tokens = tokens - math.isqrt(tokens) ** 2
    has_other_tokens = class_tokens > 2 or hasattr(encoder.config, "num_detection_tokens")
    if chosen and (has_other_tokens or encoder.config.model_type in _WITHOUT_FEATURE_MAPS):
        raise _cannot_be_frozen(name)
    if not chosen and not class_tokens and getattr(trial, "pooler_output", None) is None:
        options["average_tokens"] = True
    return options


def features(encoder: Any, images: Tensor, description: dict[str, Any]) -> list[Tensor]:
    """Return the feature maps of the described stages, or if there are none, pooled features."""
    images = images.flip(1) if description.get("bgr") else images
    output = _run(encoder, images, hidden_states=bool(description["stages"]))
    if description["stages"]:
        return [_as_map(output.hidden_states[i], description) for i in description["stages"]]
    if getattr(output, "pooler_output", None) is not None:
        return [output.pooler_output]
    last = output.last_hidden_state
    if last.ndim == 3 and not description.get("average_tokens"):
        return [last[:, 0]]
    return [_as_map(last, description)]


def _run(encoder: Any, images: Tensor, *, hidden_states: bool) -> Any:
    options: dict[str, Any] = {"output_hidden_states": hidden_states}
    if "interpolate_pos_encoding" in inspect.signature(encoder.forward).parameters:
        options["interpolate_pos_encoding"] = True
    if encoder.config.model_type == "vit_mae" and not encoder.config.mask_ratio:
        # A masked autoencoder sorts its patches by this noise, so rising values keep the order.
        patches = (images.shape[-1] // encoder.config.patch_size) ** 2
        options["noise"] = torch.arange(patches, device=images.device).expand(images.shape[0], -1)
    return encoder(pixel_values=images, **options)


def _as_map(states: Tensor, description: dict[str, Any]) -> Tensor:
    """Arrange a hidden state as (images, channels, rows, columns), without any class tokens."""
    if states.ndim == 4:
        return states.permute(0, 3, 1, 2) if description.get("channels_last") else states
    side = math.isqrt(states.shape[1] - description.get("registers", 0))
    return states[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))


def _rounded(values: Tensor) -> list[float]:
    return [round(value, 6) for value in values.tolist()]


def _cannot_be_frozen(name: str) -> StairwiseError:
    return StairwiseError(
        f"--backbone {name}: its layers do not give feature maps, so it cannot be frozen. "
        "Give --mode finetune, or choose another backbone."
    )


def _refusal(name: str, reason: str) -> StairwiseError:
    return StairwiseError(f"--backbone {name}: {reason}. Choose another backbone.")
