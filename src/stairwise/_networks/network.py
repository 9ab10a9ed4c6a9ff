"""An encoder, a reducer and heads as one module; and several such networks as one."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from stairwise._inputs.encoder import Batch, Encoder
from stairwise._networks.heads import StackedHeads
from stairwise._networks.reducer import Reducer


@dataclass(frozen=True)
class Views:
    """The variations of a case, beside the case itself, over which outputs are averaged."""

    mirror: bool = False
    zoom: bool = False

    def of(self, batch: Batch, encoder: Encoder) -> list[Batch]:
        views = [batch, encoder.zoom(batch)] if self.zoom else [batch]
        return [*views, *map(encoder.mirror, views)] if self.mirror else views


ONE_VIEW = Views()


class Network(nn.Module):
    """Maps a batch to outputs (copies, rows, width). Saved weights carry its attributes' names."""

    def __init__(
        self,
        backbone: Encoder,
        reducer: Reducer | None,
        heads: StackedHeads,
        views: Views = ONE_VIEW,
    ) -> None:
        super().__init__()
        self.backbone, self.reducer, self.heads = backbone, reducer, heads
        self.views = views

    def forward(self, *batch: Tensor) -> Tensor:
        outputs = [self._outputs(view) for view in self.views.of(batch, self.backbone)]
        return outputs[0] if len(outputs) == 1 else torch.stack(outputs).mean(dim=0)

    def _outputs(self, batch: Batch) -> Tensor:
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
