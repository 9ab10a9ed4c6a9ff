"""Backbone, reducer and heads as one module."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from stairwise._inputs.encoder import Backbone
from stairwise._networks.heads import StackedHeads
from stairwise._networks.reducer import Reducer


class Network(nn.Module):
    """A batch to outputs (copies, rows, width).

    A frozen model is one network whose heads have a copy per training. A fine-tuned model is
    one network per training.
    """

    def __init__(self, backbone: Backbone, reducer: Reducer | None, heads: StackedHeads) -> None:
        super().__init__()
        self.backbone, self.reducer, self.heads = backbone, reducer, heads

    def forward(self, *batch: Tensor) -> Tensor:
        features = self.backbone(*batch).float()
        with torch.autocast(features.device.type, enabled=False):
            return self.heads(self.reducer(features) if self.reducer else features)
