"""The whole grader as one module, for export."""

from __future__ import annotations

from torch import Tensor, nn

from stairwise._model.grader import Grader
from stairwise.torch._ops import TORCH


class GraderModule(nn.Module):
    """Maps a batch to each target's calibrated probabilities and rank, and then to any flags."""

    def __init__(self, grader: Grader, decoder: str) -> None:
        super().__init__()
        self.members, self.layout = grader.predictor.module(), grader.predictor.layout
        self.targets, self.operating_points = list(grader.scales), grader.operating_points
        self.decisions, self.decoder = list(grader.decisions.values()), decoder

    def forward(self, *batch: Tensor) -> list[Tensor]:
        results = []
        by_target = self.layout.split(self.members(*batch))
        for decision, outputs in zip(self.decisions, by_target, strict=True):
            probabilities = decision.probabilities(outputs, TORCH)
            ranks = decision.decide(outputs.mean(0), probabilities, self.decoder, TORCH)
            results += [probabilities, ranks.long()]
        for target, point in self.operating_points.items():
            results.append(point.flags(results[2 * self.targets.index(target)], TORCH))
        return results
