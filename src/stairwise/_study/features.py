"""The embeddings of a study's cases, from the cache where it has them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from stairwise._inputs.encoder import Encoder
from stairwise._learners.embeddings import embedding_cache
from stairwise._networks.passes import apply, choose_device
from stairwise._study.plan import Plan


def embedder(plan: Plan, encoder: Encoder) -> Callable[[np.ndarray], Tensor]:
    """Return a function from positions in the cohort to the encoder's features."""
    runtime = plan.options.runtime

    def embed(positions: np.ndarray) -> Tensor:
        source = encoder.prepare(plan.data.cohort.values.select(positions), runtime.cache)
        if source.keys and plan.options.mode == "frozen":
            # A cluster's workers may have had another kind of device than this process has.
            for device_type in ("cpu", "cuda", "mps"):
                store = embedding_cache(encoder, runtime.cache, device_type)
                if not len(store.missing(source.keys)):
                    return torch.from_numpy(store.open(source.keys).take(np.arange(source.rows)))
        device = choose_device("cpu" if runtime.scheduler else runtime.device)
        features = apply(encoder.to(device), source, np.arange(source.rows), device)
        encoder.cpu()
        return features

    return embed
