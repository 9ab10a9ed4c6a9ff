"""The fixed features of cases that have several items, for the heads to train on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stairwise._inputs.attention import AttentionPool
from stairwise._inputs.membership import Membership

SLOTS_AT_ONCE = 16_384


@dataclass(frozen=True)
class ItemTable:
    """It is indexed by cases, as a tensor of features is, and pads only the cases that are taken.

    Attributes:
        items: The features of every item, shaped (items, width).
        members: The items of each case.
        roles: The number of roles.
    """

    items: Tensor
    members: Membership
    roles: int

    @property
    def device(self) -> torch.device:
        return self.items.device

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.members.counts), self.items.shape[1]

    @property
    def rows_at_once(self) -> int:
        return max(SLOTS_AT_ONCE // int(self.members.counts.max()), 1)

    def __getitem__(self, rows: Tensor) -> Tensor:
        """Return (*rows.shape, slots, width + roles). The flags of an empty slot are zero."""
        slots = self.members.slots(rows.cpu().numpy())
        flags = self.members.slot_roles(slots)[..., None] == np.arange(self.roles)
        features = self.items[torch.from_numpy(slots).to(self.device)]
        return torch.cat([features, torch.from_numpy(flags).to(features)], dim=-1)

    def evenly_pooled(self) -> Tensor:
        """Pool every case as an untrained attention does."""
        pool = AttentionPool(1, self.shape[1], self.roles).requires_grad_(False).to(self.device)
        parts = torch.arange(self.shape[0]).split(self.rows_at_once)
        return torch.cat([pool(self[rows])[0] for rows in parts])
