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
        return (features - self.mean) @ self.projection


def absorb_reducers(heads: StackedHeads, reducers: Sequence[Reducer]) -> StackedHeads:
    """Multiply each fold's reducer into the first layer of its heads, which then need none.

    The product is much smaller than the reducers. The heads must have no linear path.
    """
    state = {name: tensor.cpu() for name, tensor in heads.state_dict().items()}
    repeats = heads.copies // len(reducers)
    by_copy = [reducer for reducer in reducers for _ in range(repeats)]
    pairs = zip(by_copy, state["weights.0"], strict=True)
    weights = torch.stack([reducer.projection @ weight for reducer, weight in pairs])
    means = torch.stack([reducer.mean for reducer in by_copy])[:, None]
    state |= {"weights.0": weights, "biases.0": state["biases.0"] - means @ weights}
    absorbed = StackedHeads(heads.copies, weights.shape[1], heads.neck, heads.layout)
    absorbed.load_state_dict(state)
    return absorbed
