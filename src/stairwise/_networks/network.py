"""An encoder, a reducer and heads as one module; and several such networks as one."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from stairwise._inputs.encoder import Encoder
from stairwise._networks.heads import StackedHeads
from stairwise._networks.reducer import Reducer


class Network(nn.Module):
    """Maps a batch to outputs (copies, rows, width). Saved weights carry its attributes' names."""

    def __init__(self, backbone: Encoder, reducer: Reducer | None, heads: StackedHeads) -> None:
        super().__init__()
        self.backbone, self.reducer, self.heads = backbone, reducer, heads

    def forward(self, *batch: Tensor) -> Tensor:
        features = self.backbone(*batch).float()
        with torch.autocast(features.device.type, enabled=False):
            return self.heads(self.reducer(features) if self.reducer else features)


class Ensemble(nn.ModuleList):
    """Maps a batch to outputs (members, rows, width).

    A frozen model is one network whose heads have a copy per member. A fine-tuned model is one
    network per member.
    """

    def forward(self, *batch: Tensor) -> Tensor:
        return torch.cat([network(*batch) for network in self])
