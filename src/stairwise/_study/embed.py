"""Pass every row through a frozen backbone once, and reduce the features for the heads."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stairwise import _progress
from stairwise._cache import RowCache, cache_root
from stairwise._inputs.encoder import Backbone, Source
from stairwise._networks.passes import apply
from stairwise._networks.reducer import Reducer
from stairwise._networks.tensors import digest, read_tensors, write_tensors

# An interruption loses at most one shard. The principal components need no more than a sample.
SHARD_ROWS = 2048
REDUCER_ROWS = 10_000

Embeddings = Callable[[np.ndarray], Tensor]


def embedding_cache(backbone: Backbone, cache: Path | None, device: torch.device) -> RowCache:
    # A GPU rounds differently from a CPU, so each keeps its own.
    recipe = {"backbone": digest(backbone.state_dict(), backbone.config), "device": device.type}
    return RowCache(cache_root(cache), "embeddings", recipe, np.float32)


def embed(
    backbone: Backbone, source: Source, cache: Path | None, device: torch.device
) -> Embeddings:
    """Compute what the cache lacks, and return a function from rows to their features."""
    backbone.to(device)
    if source.keys is None:
        features = apply(backbone, source, np.arange(source.rows), device)
        return lambda rows: features[rows]
    store = embedding_cache(backbone, cache, device)
    missing = np.asarray(store.missing(source.keys), dtype=int)
    with _progress.task("Embedding", len(missing)) as advance:
        for start in range(0, len(missing), SHARD_ROWS):
            rows = missing[start : start + SHARD_ROWS]
            shard = apply(backbone, source, rows, device, advance).numpy()
            store.add([source.keys[row] for row in rows], list(shard))
    stored = store.open(source.keys)
    return lambda rows: torch.from_numpy(stored.take(rows))


def fitted_reducer(
    embeddings: Embeddings, fitting: np.ndarray, components: int, path: Path
) -> Reducer:
    """Fit the reducer once and keep it: heads that are added later must read the same one."""
    if not path.exists():
        sample = np.sort(np.random.default_rng(0).permutation(fitting)[:REDUCER_ROWS])
        write_tensors(path, Reducer.fit(embeddings(sample), components).state_dict())
    return read_reducer(path)


def read_reducer(path: Path) -> Reducer:
    tensors = read_tensors(path)
    reducer = Reducer(*tensors["projection"].shape)
    reducer.load_state_dict(tensors)
    return reducer


def reduced(embeddings: Embeddings, rows: int, reducer: Reducer | None, width: int) -> Tensor:
    features = torch.empty(rows, reducer.projection.shape[1] if reducer else width)
    for start in range(0, rows, SHARD_ROWS):
        part = embeddings(np.arange(start, min(start + SHARD_ROWS, rows)))
        features[start : start + SHARD_ROWS] = reducer(part) if reducer else part
    return features
