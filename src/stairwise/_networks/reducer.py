"""Standardise wide frozen features and keep their principal components."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stairwise._networks.heads import StackedHeads


class Reducer(nn.Module):
    mean: Tensor
    projection: Tensor

    def __init__(self, width: int, components: int) -> None:
        super().__init__()
        self.components = components
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("projection", torch.zeros(width, components))

    @classmethod
    def fit(cls, features: Tensor, components: int) -> Reducer:
        """Fit on training rows. No label is used."""
        rows, width = features.shape
        reducer = cls(width, max(1, min(components, width, rows - 1)))
        spread, mean = torch.std_mean(features, dim=0, correction=0)
        # Without a floor, a feature that is almost always zero would get a huge scale.
        spread = spread + 0.05 * spread.mean() + 1e-12
        kept = reducer.components
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            _, singular_values, axes = torch.svd_lowrank(
                (features - mean).div_(spread), q=kept, niter=1
            )
        # All components share one scale, since whitening would amplify noise.
        scale = (singular_values.square().mean() / rows).sqrt().clamp_min(1e-3)
        reducer.mean, reducer.projection = mean, (axes / scale / spread[:, None]).contiguous()
        return reducer

    def forward(self, features: Tensor) -> Tensor:
        """Columns past those that it was fitted to, such as the flags of roles, pass unchanged."""
        width = len(self.mean)
        if features.shape[-1] == width:
            return (features - self.mean) @ self.projection
        return torch.cat([self(features[..., :width]), features[..., width:]], dim=-1)


def absorb_reducers(heads: StackedHeads, reducers: Sequence[Reducer]) -> StackedHeads:
    """Multiply each fold's reducer into the first layer of its heads, which then need none.

    The product is much smaller than the reducers. The heads must have no linear path.
    """
    state = {name: tensor.cpu() for name, tensor in heads.state_dict().items()}
    repeats = heads.copies // len(reducers)
    by_copy = [reducer for reducer in reducers for _ in range(repeats)]
    means = torch.stack([reducer.mean for reducer in by_copy])[:, None]

    def absorb(weights: Tensor, biases: Tensor) -> tuple[Tensor, Tensor]:
        pairs = zip(by_copy, weights, strict=True)
        widened = torch.stack([reducer.projection @ weight for reducer, weight in pairs])
        return widened, biases - means @ widened

    def absorb_with_flags(weights: Tensor) -> Tensor:
        """The rows after the components multiply flags or attention, which carry the offset."""
        return torch.cat(
            absorb(weights[:, : heads.in_features], weights[:, heads.in_features :]), 1
        )

    if heads.pool:
        by_role = state["weights.0"].chunk(heads.neck.roles, dim=1)
        state["weights.0"] = torch.cat(list(map(absorb_with_flags, by_role)), dim=1)
        state["pool.hidden"] = absorb_with_flags(state["pool.hidden"])
    else:
        state["weights.0"], state["biases.0"] = absorb(state["weights.0"], state["biases.0"])
    absorbed = StackedHeads(heads.copies, means.shape[-1], heads.neck, heads.layout)
    absorbed.load_state_dict(state)
    return absorbed
