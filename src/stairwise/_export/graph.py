"""What goes into an ONNX file: the whole grader as one module, its inputs and their recipe."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from stairwise._errors import StairwiseError
from stairwise._model.parts import Parts
from stairwise.torch._ops import TORCH

REFUSALS = {
    "text": "its tokenizer is no part of the network, and standard ONNX has no operator for one",
    "series": "it bins each stay's events in time before the network, and ONNX cannot hold that",
}


class Grader(nn.Module):
    """Inputs to each target's calibrated probabilities and rank, the trainings averaged."""

    def __init__(self, parts: Parts, decoder: str) -> None:
        super().__init__()
        self.networks = nn.ModuleList(parts.networks)
        self.layout = parts.layout
        self.decisions, self.decoder = list(parts.decisions.values()), decoder

    def forward(self, *batch: Tensor) -> list[Tensor]:
        outputs = torch.cat([network(*batch) for network in self.networks])
        results = []
        for decision, piece in zip(self.decisions, self.layout.split(outputs), strict=True):
            probabilities = decision.probabilities(piece, TORCH)
            ranks = decision.decide(piece.mean(0), probabilities, self.decoder, TORCH)
            results += [probabilities, ranks.long()]
        return results


def trial_inputs(parts: Parts, rows: int) -> dict[str, Tensor]:
    """Seeded inputs, by their names in the file, that span what the model may be given."""
    kind, config = parts.inputs.kind, parts.backbone.config
    generator = torch.Generator().manual_seed(rows)
    if kind == "image":
        coarse = torch.rand(rows, config["channels"], 6, 6, generator=generator)
        return {"image": nn.functional.interpolate(coarse, config["side"], mode="bilinear")}
    if kind != "table":
        raise StairwiseError(
            f"A {kind} model cannot be exported: {REFUSALS[kind]}. Deploy its folder, and grade "
            "with `stairwise predict` or stairwise.load; neither needs a network."
        )
    numbers = torch.randn(rows, len(config["numbers"]), generator=generator)
    for position, column in enumerate(config["numbers"]):
        numbers[:, position] = column["centre"] + column["spread"] * numbers[:, position]
    numbers[torch.rand(numbers.shape, generator=generator) < 0.1] = torch.nan
    codes = torch.empty(rows, len(config["categories"]), dtype=torch.int64)
    for position, column in enumerate(config["categories"]):
        codes[:, position].random_(-1, len(column["values"]), generator=generator)
    return {"numbers": numbers, "categories": codes}


def input_recipe(parts: Parts) -> dict[str, Any]:
    """How to make the file's inputs without stairwise."""
    config = parts.backbone.config
    if parts.inputs.kind == "image":
        return {
            "channels": config["channels"],
            "side": config["side"],
            "how": "image: float32 (rows, channels, side, side), 0 for black to 1 for white. "
            "Turn it upright and squash all of it to the square with Pillow's bilinear filter. "
            "For DICOM, first apply the modality LUT and the VOI LUT or window, and invert "
            "MONOCHROME1. Normalisation is inside the file.",
        }
    return {
        "numbers": [column["name"] for column in config["numbers"]],
        "categories": {column["name"]: column["values"] for column in config["categories"]},
        "how": "numbers: float32 (rows, columns), NaN where missing. categories: int64 (rows, "
        "columns), the position in that column's list, or -1. Give both, even with no columns.",
    }
