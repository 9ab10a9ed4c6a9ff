"""Decode each volume once, and keep its slices in the cache of images."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np

from stairwise._cache import RowCache
from stairwise._inputs.image.pictures import ImageError
from stairwise._inputs.image.store import Entry, ImageStore, try_each
from stairwise._inputs.image.volumes import read_volume, volume_files
from stairwise._inputs.image.window import Window
from stairwise._progress import task

_RECIPE = 1  # Raise this whenever a volume would give other slices than before.
_VOLUMES_PER_SHARD = 16
# Each thread holds a whole volume in memory.
_MAX_THREADS = 4


class VolumeStore:
    """A slice's key is made of the hashes of its volume's files, the window and its position."""

    def __init__(self, root: Path, side: int, window: Window | None) -> None:
        self._images, self._window = ImageStore(root, side), window
        # A volume counts as cached at this side once its number of slices is.
        self._counts = RowCache(root, "volume-slices", {"side": side}, np.int64)

    def admit(self, paths: Sequence[str]) -> list[list[str] | ImageError]:
        """Add these volumes to the cache. Return the keys of each one's slices, or its fault."""
        outcomes: dict[str, list[str] | ImageError] = {}
        distinct = list(dict.fromkeys(paths))
        threads = ThreadPoolExecutor(min(joblib.cpu_count(), _MAX_THREADS))
        with threads, task("Reading volumes", len(distinct)) as advance:
            for start in range(0, len(distinct), _VOLUMES_PER_SHARD):
                chunk = distinct[start : start + _VOLUMES_PER_SHARD]
                keys, errors = self._keys(chunk, threads)
                errors |= self._fill(keys, threads)
                outcomes |= errors
                outcomes |= {path: self._slices(keys[path]) for path in chunk if path not in errors}
                advance(len(chunk))
        return [outcomes[path] for path in paths]

    def _keys(
        self, paths: Sequence[str], threads: Executor
    ) -> tuple[dict[str, str], dict[str, ImageError]]:
        files, errors = try_each(volume_files, paths)
        every_file = [file for each in files.values() for file in each]
        hashes, unreadable = self._images.hash(every_file, threads)
        keys = {}
        for path, own in files.items():
            if faults := [unreadable[file] for file in own if file in unreadable]:
                errors[path] = faults[0]
                continue
            identity = (_RECIPE, self._window, [hashes[file] for file in own])
            keys[path] = hashlib.sha256(repr(identity).encode()).hexdigest()
        return keys, errors

    def _fill(self, keys: dict[str, str], threads: Executor) -> dict[str, ImageError]:
        def entries(path: str) -> list[Entry]:
            return list(map(self._images.entry, read_volume(path, self._window)))

        absent = [path for path, key in keys.items() if not self._is_cached(key)]
        volumes, errors = try_each(entries, absent, threads)
        self._images.add(
            {
                f"{keys[path]}-{index}": entry
                for path, slices in volumes.items()
                for index, entry in enumerate(slices)
            }
        )
        counts = (np.array([len(slices)]) for slices in volumes.values())
        self._counts.add([keys[path] for path in volumes], counts)
        return errors

    def _is_cached(self, key: str) -> bool:
        if len(self._counts.missing([key])):
            return False
        caches = (self._images.pixels, self._images.facts)
        return not any(len(cache.missing(self._slices(key))) for cache in caches)

    def _slices(self, key: str) -> list[str]:
        (count,) = self._counts.open([key])[0]
        return [f"{key}-{index}" for index in range(count)]
