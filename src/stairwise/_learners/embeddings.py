"""Pass every case through a frozen encoder once, and reduce the features for the heads."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stairwise import _progress
from stairwise._cache import RowCache, cache_root
from stairwise._inputs.encoder import Encoder
from stairwise._learners.base import Job
from stairwise._networks.passes import apply
from stairwise._networks.reducer import Reducer
from stairwise._networks.tensors import digest, read_tensors, write_tensors

# An interruption loses at most one shard of embeddings.
SHARD_ROWS = 2048
# The principal components are fitted to a sample of at most this many cases.
REDUCER_ROWS = 10_000

Embeddings = Callable[[np.ndarray], Tensor]


def embedding_cache(encoder: Encoder, cache: Path | None, device_type: str) -> RowCache:
    # A GPU rounds differently from a CPU, so each has its own embeddings.
    recipe = {"backbone": digest(encoder.state_dict(), encoder.config), "device": device_type}
    return RowCache(cache_root(cache), "embeddings", recipe, np.float32)


def embed(job: Job, device: torch.device) -> Embeddings:
    """Compute the features that the cache lacks, and return a function from positions to them."""
    encoder = job.load_encoder().to(device)
    source = encoder.prepare(job.cohort.values, job.runtime.cache)
    if source.keys is None:
        features = apply(encoder, source, np.arange(source.rows), device)
        return lambda rows: features[rows]
    store = embedding_cache(encoder, job.runtime.cache, device.type)
    missing = np.asarray(store.missing(source.keys), dtype=int)
    with _progress.task("Embedding", len(missing)) as advance:
        for start in range(0, len(missing), SHARD_ROWS):
            rows = missing[start : start + SHARD_ROWS]
            shard = apply(encoder, source, rows, device, advance).numpy()
            store.add([source.keys[row] for row in rows], list(shard))
    stored = store.open(source.keys)
    return lambda rows: torch.from_numpy(stored.take(rows))


def reduced_features(job: Job, device: torch.device, components: int | None) -> Tensor:
    """Return every case's features, reduced to their principal components if that is asked."""
    embeddings, positions = embed(job, device), np.arange(len(job.cohort))
    if not components:
        return embeddings(positions)
    # The reducer is saved, because methods that are added later must read the same features.
    path = job.folder.reducer(job.partition.outer)
    if not path.exists():
        sample = np.sort(np.random.default_rng(0).permutation(job.partition.fitting)[:REDUCER_ROWS])
        write_tensors(path, Reducer.fit(embeddings(sample), components).state_dict())
    reducer = read_reducer(path)
    shards = np.split(positions, range(SHARD_ROWS, len(positions), SHARD_ROWS))
    return torch.cat([reducer(embeddings(rows)) for rows in shards])


def read_reducer(path: Path) -> Reducer:
    tensors = read_tensors(path)
    reducer = Reducer(*tensors["projection"].shape)
    reducer.load_state_dict(tensors)
    return reducer
