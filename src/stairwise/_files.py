"""Writing files without loss: atomic writes, and keeping a file that is in the way."""

from __future__ import annotations

import hashlib
import itertools
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from stairwise._errors import StairwiseError

log = logging.getLogger("stairwise")

PARTIAL = ".partial-"


class FileInUse(StairwiseError, PermissionError):
    """A file cannot be replaced. On Windows, that is so while Excel has it open."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, then rename the file or folder made there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary
        if temporary.is_file():
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
        with _naming_locked(path):
            temporary.replace(path)
    finally:
        _remove(temporary)


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Like `atomic`, for a file that the user named with --out.

    A file already there is replaced only if it is an unchanged output of this function. Any
    other file is moved aside, with a warning.
    """
    # The checksum of the last output is kept in the cache, so the user's folder stays clean.
    cache = os.environ.get("STAIRWISE_CACHE") or platformdirs.user_cache_dir("stairwise", False)
    key = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    record = Path(cache, "outputs", key).expanduser()
    with atomic(path) as temporary:
        yield temporary
        written = _checksum(temporary)
        own = {written}
        # Without a usable cache, the only cost is a needless backup.
        with suppress(OSError):
            own.add(record.read_text(errors="replace"))
        if path.exists() and _checksum(path) not in own:
            move_aside(path)
    with suppress(OSError):
        write_text(record, written)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def check_replaceable(path: Path) -> None:
    """Refuse a file that another program has locked, before the work that would replace it."""
    if path.is_file() and os.access(path, os.W_OK):
        with _naming_locked(path):
            path.open("rb+").close()


def move_aside(path: Path) -> Path:
    """Rename a file to a free name, such as book.backup-1.xlsx, warn, and return that name."""
    suffix = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    stem = path.name.removesuffix(suffix)
    names = (path.with_name(f"{stem}.backup-{number}{suffix}") for number in itertools.count(1))
    backup = next(name for name in names if not os.path.lexists(name))
    with _naming_locked(path):
        path.rename(backup)
    log.warning(
        "%s already existed and may hold your own work, so it was kept as %s.", path, backup.name
    )
    return backup


def sweep(folder: Path) -> None:
    """Delete the temporary files of interrupted writes. No other process may be writing here."""
    for leftover in list(folder.rglob(f"{PARTIAL}*")):
        _remove(leftover)


@contextmanager
def _naming_locked(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise FileInUse(
            f"{path} cannot be replaced. If it is open in Excel or another program, close it and "
            "run the command again."
        ) from None


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
