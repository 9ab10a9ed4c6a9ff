"""Find the image files that a sheet names, as public data sets and other systems write them."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from stairwise._sheets.folders import is_image_name
from stairwise._spelling import fold

log = logging.getLogger("stairwise")

_SAMPLE = 50


def locate_images(folder: str, cells: list[str]) -> list[str]:
    """Return the file that each cell names, or "" where it names none or several."""
    finder = _Finder(folder)
    paths = [finder.find(cell) for cell in cells]
    if any(paths):
        return paths
    # Leading folders are dropped for the whole column or not at all. Cell by cell, a missing
    # image could be mistaken for another patient's file of the same name.
    distinct = {tuple(_parts(cell)): None for cell in cells if cell}
    sample = list(distinct)[:: 1 + len(distinct) // _SAMPLE]
    for dropped in range(max(map(len, sample), default=0)):
        if len({parts[dropped:] for parts in distinct}) < len(distinct):
            break
        if any(finder.find("/".join(parts[dropped:])) for parts in sample):
            log.warning(
                "No image is where the sheet says, so the start of each path was replaced by %s.",
                folder,
            )
            return [finder.find("/".join(_parts(cell)[dropped:])) for cell in cells]
    return paths


def _plain(cell: str) -> str:
    """Undo the quotes of Windows' "Copy as path", its backslashes, and the form of a file URL."""
    path = cell.strip('"').replace("\\", "/")
    return unquote(path.removeprefix("file://")) if path.startswith("file://") else path


def _parts(cell: str) -> list[str]:
    return [part for part in _plain(cell).split("/") if part not in ("", ".")]


class _Finder:
    """Looks for paths below one folder, and lists each subfolder at most once."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._listings: dict[str, dict[str, list[str]]] = {}

    def find(self, cell: str) -> str:
        if not cell:
            return ""
        for spelling in (cell, _plain(cell)):
            # pathlib would take longer than the file system does, and raises on unusual names.
            path = os.path.join(self._folder, spelling)  # noqa: PTH118
            if os.path.exists(path):  # noqa: PTH110
                return path
        return self._respelled(path)

    def _respelled(self, path: str) -> str:
        """Find the one entry that differs only in case, in its accents or by an extension."""
        parent, name = os.path.split(path)
        if not name:
            return ""
        if not os.path.isdir(parent):  # noqa: PTH112
            parent = self._respelled(parent)
        matches = self._listing(parent).get(fold(name), []) if parent else []
        return matches[0] if len(matches) == 1 else ""

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            entries: dict[str, list[str]] = defaultdict(list)
            self._listings[folder] = entries
            with suppress(OSError):
                for path in Path(folder).iterdir():
                    entries[fold(path.name)].append(str(path))
                    if path.suffix and is_image_name(path):
                        entries[fold(path.stem)].append(str(path))
        return self._listings[folder]
