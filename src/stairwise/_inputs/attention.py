"""Pool the items of a case by attention (Ilse et al., 2018), with a place for each role."""

from __future__ import annotations

import torch
from torch import Tensor, nn

HIDDEN = 32
# A finite number, so that half precision and ONNX take it too.
EXCLUDED = -1e4


class AttentionPool(nn.Module):
    """Independent copies of one pooling. With all weights zero, it takes the mean.

    One softmax runs over all items of a case, so a view can outweigh another, or stand in for it.
    Each role then gets the weighted sum of its own items, followed by the sum of their attention.
    """

    def __init__(self, copies: int, width: int, roles: int) -> None:
        super().__init__()
        self.width, self.out_features = width, roles * (width + 1)
        self.hidden = nn.Parameter(torch.zeros(copies, width + roles, HIDDEN))
        self.score = nn.Parameter(torch.zeros(copies, HIDDEN, 1))
        self.softmax = nn.Softmax(dim=2)

    @torch.no_grad()
    def initialise(self, copy: int, generator: torch.Generator) -> None:
        """The scores start at zero, so that training starts from the mean."""
        bound = self.hidden.shape[1] ** -0.5
        self.hidden[copy].uniform_(-bound, bound, generator=generator)

    def forward(self, items: Tensor) -> Tensor:
        """Map ([copies,] rows, slots, width + roles) to (copies, rows, out_features)."""
        items = items.expand(len(self.hidden), -1, -1, -1)
        features, flags = items[..., : self.width], items[..., self.width :]
        # An item's flag selects a bias for its role.
        scores = torch.tanh(items.flatten(1, 2) @ self.hidden) @ self.score
        is_filled = flags.sum(dim=-1, keepdim=True) > 0
        scores = torch.where(is_filled, scores.reshape(is_filled.shape), EXCLUDED)
        by_role = (self.softmax(scores) * flags).transpose(2, 3)
        return torch.cat([by_role @ features, by_role.sum(dim=-1, keepdim=True)], -1).flatten(2)
