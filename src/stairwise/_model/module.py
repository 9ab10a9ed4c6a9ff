"""A copy of a grader as an ordinary PyTorch module, for users to inspect, hook or train."""

from __future__ import annotations

import copy
from itertools import chain
from typing import Unpack

import numpy as np
from torch import Tensor, nn

from stairwise._inputs.encoder import Batch
from stairwise._keywords import PredictKeywords
from stairwise._model.grader import Grader
from stairwise._model.new_cases import Cases, read_every_case
from stairwise.torch._ops import TORCH


class ModelModule(nn.Module):
    """Maps a batch from `prepare` to each target's calibrated probabilities, (cases, levels).

    Attributes:
        members: The networks, from a batch to raw outputs shaped (members, cases, width).
    """

    def __init__(self, grader: Grader) -> None:
        super().__init__()
        self._grader = copy.deepcopy(grader)
        self.members = self._grader.predictor.module()
        self.requires_grad_().eval()

    def prepare(self, source: Cases, **options: Unpack[PredictKeywords]) -> Batch:
        """Read cases as `Model.predict` does, into one batch on this module's device."""
        values = read_every_case(self._grader, source, options)
        batch = self._grader.predictor.encoder.prepare(values, None).take(np.arange(len(values)))
        device = next(chain(self.parameters(), self.buffers())).device
        return tuple(tensor.to(device) for tensor in batch)

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        by_target = self._grader.predictor.layout.split(self.members(*batch))
        return {
            target: decision.probabilities(outputs, TORCH)
            for (target, decision), outputs in zip(
                self._grader.decisions.items(), by_target, strict=True
            )
        }
