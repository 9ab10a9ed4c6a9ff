"""Decode and shrink each image once, in parallel, into the cache."""

from __future__ import annotations

import hashlib
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from stairwise._cache import RowCache
from stairwise._inputs.image.decoding import decode, read_file, shrink
from stairwise._inputs.image.pictures import ImageError
from stairwise._progress import task

In = TypeVar("In")
Out = TypeVar("Out")

FACTS = np.dtype([("likeness", "V16"), ("channels", "u1"), ("depth", "u1")])
"""What is known of an image without reading it again. `likeness` hashes its stored pixels."""

_RECIPE = 1  # Raise it whenever a file would be decoded or shrunk to other pixels than before.
_SHARD_BYTES = 64 * 2**20
_SHARD_ROWS = 4096
_MOST_THREADS = 16
_LARGE_FILE = 256 * 2**10
_SETTLED_SECONDS = 2


class ImageStore:
    """The cached pixels of one side length, by the SHA-256 of each file's content."""

    def __init__(self, root: Path, side: int) -> None:
        recipe = {"recipe": _RECIPE, "side": side}
        self.side = side
        self.pixels = RowCache(root, "images", recipe, np.uint16)
        self.facts = RowCache(root, "image-facts", recipe, np.uint8)
        self._hashes = RowCache(root, "file-hashes", {}, np.uint8)

    def admit(self, paths: Sequence[str]) -> list[str | ImageError]:
        """See that these files are in the cache, and give the key of each, or its fault."""
        outcomes: list[str | ImageError] = []
        with _threads() as run, task("Reading images", len(paths)) as advance:
            for chunk in self._chunks(len(paths)):
                keys = self._hash(paths[chunk], run)
                faults = self._fill(paths[chunk], keys, run)
                outcomes += [faults.get(key, key) if isinstance(key, str) else key for key in keys]
                advance(len(keys))
        return outcomes

    def complete(self, paths: Sequence[str], keys: Sequence[str]) -> None:
        """See that files which were admitted before, perhaps at another size, are in the cache."""
        absent = self.pixels.missing(keys).tolist()
        with _threads() as run, task("Reading images", len(absent)) as advance:
            for chunk in self._chunks(len(absent)):
                files, names = ([each[row] for row in absent[chunk]] for each in (paths, keys))
                for key, fault in self._fill(files, names, run).items():
                    raise ImageError(f"{files[names.index(key)]}: {fault}. Run the command again.")
                advance(len(files))

    def _chunks(self, count: int) -> list[slice]:
        rows = min(max(_SHARD_BYTES // (2 * self.side**2), 1), _SHARD_ROWS)
        return [slice(start, start + rows) for start in range(0, count, rows)]

    def _hash(self, paths: Sequence[str], run: _Map) -> list[str | ImageError]:
        """Each file's key. A large file is hashed anew only if the file system saw it change."""
        stamps = [_stamp(path) for path in paths]
        stamped = [stamp for stamp in stamps if stamp]
        unknown = {stamped[position] for position in self._hashes.missing(stamped)}
        known = [stamp for stamp in stamped if stamp not in unknown]
        hashes = self._hashes.open(known)
        keys = {stamp: hashes[position].tobytes().hex() for position, stamp in enumerate(known)}

        def key(row: int) -> str:
            return keys.get(stamps[row]) or hashlib.sha256(read_file(paths[row])).hexdigest()

        # Threads would only fight over the GIL for files that take microseconds to hash.
        found = run(key, range(len(paths))) if unknown else _attempt(key, range(len(paths)))
        learnt = {s: k for s, k in zip(stamps, found, strict=True) if s in unknown}
        digests = {s: bytes.fromhex(k) for s, k in learnt.items() if isinstance(k, str)}
        self._hashes.add(list(digests), (np.frombuffer(d, np.uint8) for d in digests.values()))
        return found

    def _fill(
        self, paths: Sequence[str], keys: Sequence[str | ImageError], run: _Map
    ) -> dict[str, ImageError]:
        files = {key: path for key, path in zip(keys, paths, strict=True) if isinstance(key, str)}
        names = list(files)
        absent = [
            names[i] for i in np.union1d(self.pixels.missing(names), self.facts.missing(names))
        ]

        def prepare(key: str) -> tuple[np.ndarray, np.ndarray]:
            content = read_file(files[key])
            if hashlib.sha256(content).hexdigest() != key:
                raise ImageError("it has changed since it was checked")
            full, depth = decode(content)
            pixels = shrink(full, self.side)
            facts = hashlib.sha256(pixels.data).digest()[:16] + bytes([len(pixels), depth])
            return pixels, np.frombuffer(facts, np.uint8)

        outcomes = dict(zip(absent, run(prepare, absent), strict=True))
        done = {key: made for key, made in outcomes.items() if not isinstance(made, ImageError)}
        self.pixels.add(list(done), (pixels for pixels, _ in done.values()))
        self.facts.add(list(done), (facts for _, facts in done.values()))
        return {key: made for key, made in outcomes.items() if isinstance(made, ImageError)}


def _stamp(path: str) -> str:
    """What changes whenever a large file does, and "" for a file that is always hashed."""
    try:
        status = Path(path).stat()
    except OSError:
        return ""
    # Windows has no time of change that tools leave alone, and a second change within one tick
    # of the clock would go unseen.
    settled = time.time() - status.st_ctime > _SETTLED_SECONDS
    if os.name != "posix" or status.st_size < _LARGE_FILE or not settled:
        return ""
    facts = (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _attempt(work: Callable[[In], Out], items: Sequence[In]) -> list[Out | ImageError]:
    """Each item's result, or its ImageError."""
    outcomes: list[Out | ImageError] = []
    for item in items:
        try:
            outcomes.append(work(item))
        except ImageError as error:
            outcomes.append(ImageError(str(error)))  # Without the traceback, which holds the file.
    return outcomes


class _Map:
    """`_attempt` in parallel."""

    def __init__(self, pool: ThreadPoolExecutor, threads: int) -> None:
        self._pool, self._threads = pool, threads

    def __call__(self, work: Callable[[In], Out], items: Sequence[In]) -> list[Out | ImageError]:
        # In batches, since handing one small image to a thread costs as much as decoding it.
        size = min(max(len(items) // (4 * self._threads), 1), 16)
        batches = (items[start : start + size] for start in range(0, len(items), size))
        done = self._pool.map(lambda batch: _attempt(work, batch), batches)
        return [outcome for batch in done for outcome in batch]


@contextmanager
def _threads() -> Iterator[_Map]:
    """Threads, since Pillow releases the GIL and Dask's workers cannot use multiprocessing."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, _MOST_THREADS)
    pool = ThreadPoolExecutor(threads)
    try:
        with warnings.catch_warnings():
            # Remarks on malformed tags, which name no file and may quote a patient's data.
            warnings.filterwarnings("ignore", module=r"(PIL|pydicom)\b")
            yield _Map(pool, threads)
    finally:
        pool.shutdown(cancel_futures=True)
