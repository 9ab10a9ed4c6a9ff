"""Arrays kept on disk by the hash of what they were made from, and read by memory mapping.

A folder holds one kind of array, made by one recipe, in shards that are never changed once they
are written. So processes need no lock: at worst two of them store the same row.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import struct
import time
import uuid
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import platformdirs
import pyarrow as pa

from stairwise._errors import StairwiseError
from stairwise._files import atomic

_FORMAT = 1
_SUFFIX = ".rows"
_OWN_FOLDER = re.compile(r"[\w-]+-[0-9a-f]{16}")
# A shard is its arrays, an index in JSON, then the index's length and checksum.
_TAIL = struct.Struct("<QI")

_Entry = tuple[np.ndarray, int, tuple[int, ...]]


def cache_root(given: Path | None) -> Path:
    """The cache's folder: the given one, else $STAIRWISE_CACHE, else the platform's."""
    chosen = given or os.environ.get("STAIRWISE_CACHE")
    return Path(chosen or platformdirs.user_cache_dir("stairwise", False)).expanduser().absolute()


def cache_size(root: Path) -> int:
    """The bytes that stairwise keeps in a cache."""
    return sum(shard.stat().st_size for folder in _folders(root) for shard in _shards(folder))


def clear_cache(root: Path) -> None:
    """Delete what stairwise keeps in a cache, and nothing else that lies there."""
    for folder in _folders(root):
        for shard in _shards(folder):
            shard.unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()


def _folders(root: Path) -> list[Path]:
    found = root.iterdir() if root.is_dir() else ()
    return [path for path in found if _OWN_FOLDER.fullmatch(path.name) and path.is_dir()]


def _shards(folder: Path) -> list[Path]:
    """The shards in a folder, with any that a killed writer left unfinished."""
    return sorted(folder.glob("*" + _SUFFIX))


class Rows:
    """Read-only arrays, in the order of the keys that they were opened by."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = entries

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, position: int) -> np.ndarray:
        values, start, shape = self._entries[position]
        return values[start : start + math.prod(shape)].reshape(shape)

    def take(self, positions: Iterable[int]) -> np.ndarray:
        """A copy of the arrays at one or more positions, which must share a shape, stacked."""
        return np.stack([self[position] for position in positions])


class RowCache:
    """The arrays of one `kind` that one `recipe` makes, by key."""

    def __init__(self, root: Path, kind: str, recipe: dict[str, Any], dtype: npt.DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        described = json.dumps([_FORMAT, recipe, self._dtype.str], sort_keys=True)
        self._root = root
        self._folder = root / f"{kind}-{hashlib.sha256(described.encode()).hexdigest()[:16]}"
        self._seen: set[Path] = set()
        self._entries: dict[str, _Entry] = {}

    def missing(self, keys: Sequence[str]) -> np.ndarray:
        """The position of the first of each key that has no array yet."""
        self._refresh()
        absent: dict[str, int] = {}
        for position, key in enumerate(keys):
            if key not in self._entries:
                absent.setdefault(key, position)
        return np.array(list(absent.values()), dtype=np.int64)

    def add(self, keys: Sequence[str], arrays: Iterable[np.ndarray]) -> None:
        """Store an array for each key, in one shard that appears whole or not at all."""
        if not len(keys):
            return
        # FAT keeps times to two seconds. The stamp lies in the past, so any later write moves it.
        stamp = int(time.time()) // 2 * 2 - 2
        shapes, checksum = [], 0
        try:
            for folder in (self._root, self._folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic(self._folder / f"{uuid.uuid4().hex}{_SUFFIX}") as scratch:
                scratch.touch(mode=0o600)
                with scratch.open("wb") as file:
                    for _, array in zip(keys, arrays, strict=True):
                        content = np.asarray(array, dtype=self._dtype).tobytes()
                        checksum = zlib.crc32(content, checksum)
                        shapes.append(np.shape(array))
                        file.write(content)
                    index = json.dumps([list(keys), shapes, stamp, checksum]).encode()
                    file.write(index + _TAIL.pack(len(index), zlib.crc32(index)))
                os.utime(scratch, (stamp, stamp))
        except OSError as error:
            raise StairwiseError(
                f"The cache {self._root} cannot be written: {error.strerror}. Make room, or "
                "choose another folder with --cache or the variable STAIRWISE_CACHE."
            ) from error

    def open(self, keys: Sequence[str]) -> Rows:
        """The arrays of these keys, none of which may be missing."""
        if len(self.missing(keys)):
            raise StairwiseError(
                f"The cache {self._root} was cleared while in use. Run the command again."
            )
        return Rows([self._entries[key] for key in keys])

    def _refresh(self) -> None:
        for shard in _shards(self._folder):
            if shard not in self._seen and not shard.name.startswith("."):
                self._seen.add(shard)
                with suppress(OSError, ValueError, struct.error):  # Damaged: so it is missing.
                    self._entries.update(self._read(shard))

    def _read(self, shard: Path) -> dict[str, _Entry]:
        # Unlike Python's own, Arrow's mappings outlive their file descriptor, of which a
        # process may have fewer than a large cache has shards.
        with pa.memory_map(str(shard)) as mapped:
            content = np.frombuffer(mapped.read_buffer(), dtype=np.uint8)
        length, index_checksum = _TAIL.unpack(content[-_TAIL.size :].tobytes())
        end = len(content) - _TAIL.size - length
        index = content[max(end, 0) : -_TAIL.size]
        if end < 0 or zlib.crc32(index.data) != index_checksum:
            return {}
        keys, shapes, stamp, checksum = json.loads(index.tobytes())
        # Checking every byte would read the whole cache, so only touched shards pay for it.
        if shard.stat().st_mtime != stamp and zlib.crc32(content[:end].data) != checksum:
            return {}
        values, entries, start = content[:end].view(self._dtype), {}, 0
        for key, shape in zip(keys, shapes, strict=True):
            entries[key] = (values, start, tuple(shape))
            start += math.prod(shape)
        return entries if start == len(values) else {}
