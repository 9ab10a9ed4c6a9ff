"""The embeddings of a study's cases, from the cache where it has them."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from stairwise._cache import CachedArrays
from stairwise._inputs.encoder import Encoder, PerCase
from stairwise._learners.embeddings import case_means, embedding_cache
from stairwise._networks.passes import apply, choose_device
from stairwise._study.plan import Plan


class Embedder:
    """Called with positions in the cohort, it gives the encoder's features."""

    def __init__(self, plan: Plan, encoder: Encoder) -> None:
        self._options, self._values, self._encoder = plan.options, plan.data.cohort.values, encoder

    def __call__(self, positions: np.ndarray) -> Tensor:
        if (cached := self._cached) is not None:
            means = case_means(lambda items: torch.from_numpy(cached.take(items)), self._values)
            return means(positions)
        runtime, encoder = self._options.runtime, self._encoder
        source = encoder.prepare(self._values.select(positions), runtime.cache)
        # --device names the workers' device, which this machine need not have.
        device = choose_device("auto" if runtime.scheduler else runtime.device)
        features = apply(PerCase(encoder).to(device), source, np.arange(source.rows), device)
        encoder.cpu()
        return features

    @cached_property
    def _cached(self) -> CachedArrays | None:
        options, cache = self._options, self._options.runtime.cache
        if options.mode != "frozen" or not options.input.pretrained:
            return None
        encoder = self._encoder.item_encoder()
        if keys := encoder.prepare(self._values.items(), cache).keys:
            # A cluster's workers may have had another kind of device than this process has.
            for device_type in ("cpu", "cuda", "mps"):
                store = embedding_cache(encoder, cache, device_type)
                if not len(store.missing(keys)):
                    return store.open(keys)
        return None
