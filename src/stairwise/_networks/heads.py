"""Several copies of one small network and its ordinal head, computed as one batch."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from stairwise._inputs.attention import AttentionPool
from stairwise._options.recipe import NeckShape
from stairwise._ordinal.methods import Layout
from stairwise.torch._ops import TORCH


class StackedHeads(nn.Module):
    """Independent heads, one per fold and seed. Every parameter's first axis is the copy."""

    def __init__(self, copies: int, in_features: int, neck: NeckShape, layout: Layout) -> None:
        super().__init__()
        self.copies, self.in_features, self.neck, self.layout = copies, in_features, neck, layout
        self.pool = None
        if neck.roles:
            self.pool = AttentionPool(copies, in_features, neck.roles)
            in_features = self.pool.out_features
        shapes = list(pairwise((in_features, *neck.hidden, layout.linear_width)))
        self.weights = nn.ParameterList(torch.zeros(copies, i, o) for i, o in shapes)
        self.biases = nn.ParameterList(torch.zeros(copies, 1, o) for _, o in shapes)
        self.direct = None
        if neck.linear_path:
            self.direct = nn.Parameter(torch.zeros(copies, in_features, layout.linear_width))
        self.extras = nn.ParameterDict(
            {
                name: torch.tensor(start, dtype=torch.float32).repeat(copies, 1, 1)
                for name, start in layout.parameters().items()
            }
        )

    @torch.no_grad()
    def initialise(self, seeds: Sequence[int]) -> None:
        """Draw random weights, layer by layer, so that all methods get the same hidden layers."""
        for copy, seed in enumerate(seeds):
            generator = torch.Generator().manual_seed(seed)
            if self.pool:
                self.pool.initialise(copy, generator)
            for weight in self.weights:
                bound = weight.shape[1] ** -0.5
                weight[copy].uniform_(-bound, bound, generator=generator)

    def repeated(self, times: int) -> StackedHeads:
        """Return heads in which each of these copies stands several times in a row."""
        heads = StackedHeads(self.copies * times, self.in_features, self.neck, self.layout)
        state = {name: each.repeat_interleave(times, 0) for name, each in self.state_dict().items()}
        heads.load_state_dict(state, assign=True)
        return heads.requires_grad_(False)

    def forward(self, features: Tensor, masks: Sequence[Tensor] = ()) -> Tensor:
        """Features (rows, in) or (copies, rows, in) to outputs (copies, rows, width).

        Cases of several items have an axis of slots after the rows, and flags after the features.
        `masks` multiply the hidden layers. The trainer draws this dropout once for all methods.
        """
        x = features = self.pool(features) if self.pool else features.expand(self.copies, -1, -1)
        for layer in range(len(self.neck.hidden)):
            x = torch.baddbmm(self.biases[layer], x, self.weights[layer]).relu()
            if masks:
                x = x * masks[layer]
        projected = torch.baddbmm(self.biases[-1], x, self.weights[-1])
        if self.direct is not None:
            projected = torch.baddbmm(projected, features, self.direct)
        return self.layout.outputs(TORCH, projected, dict(self.extras))
