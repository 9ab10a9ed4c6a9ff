"""The embeddings of a study's cases, from the cache where it has them."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from stairwise._cache import CachedArrays
from stairwise._inputs.encoder import Encoder
from stairwise._learners.embeddings import embedding_cache
from stairwise._networks.passes import apply, choose_device
from stairwise._study.plan import Plan


class Embedder:
    """Called with positions in the cohort, it gives the encoder's features."""

    def __init__(self, plan: Plan, encoder: Encoder) -> None:
        self._options, self._values, self._encoder = plan.options, plan.data.cohort.values, encoder

    def __call__(self, positions: np.ndarray) -> Tensor:
        if self._cached is not None:
            return torch.from_numpy(self._cached.take(positions))
        runtime, encoder = self._options.runtime, self._encoder
        source = encoder.prepare(self._values.select(positions), runtime.cache)
        # --device names the workers' device, which this machine need not have.
        device = choose_device("auto" if runtime.scheduler else runtime.device)
        features = apply(encoder.to(device), source, np.arange(source.rows), device)
        encoder.cpu()
        return features

    @cached_property
    def _cached(self) -> CachedArrays | None:
        options, cache = self._options, self._options.runtime.cache
        if options.mode != "frozen" or not options.input.pretrained:
            return None
        if keys := self._encoder.prepare(self._values, cache).keys:
            # A cluster's workers may have had another kind of device than this process has.
            for device_type in ("cpu", "cuda", "mps"):
                store = embedding_cache(self._encoder, cache, device_type)
                if not len(store.missing(keys)):
                    return store.open(keys)
        return None
