"""A column of image paths, checked, and the pixels that a network is fed."""

from __future__ import annotations

import hashlib
import math
import os
import shutil
import tempfile
import unicodedata
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from stairwise._cache import Rows
from stairwise._errors import Problems, StairwiseError
from stairwise._inputs.base import Inputs
from stairwise._inputs.image.decoding import decode, read_file
from stairwise._inputs.image.pictures import WHITE, ImageError
from stairwise._inputs.image.store import FACTS, ImageStore
from stairwise._options import InputOptions, Settings
from stairwise._sheets.sheet import Sheet

_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


class _Scratch:
    """A private folder in place of the cache, deleted when nothing refers to it any more."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="stairwise-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class Pixels:
    """Square images in the cache. `take` may be called from several threads."""

    def __init__(self, rows: Rows, side: int) -> None:
        self._rows, self._side = rows, side

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, positions: np.ndarray, channels: int) -> np.ndarray:
        """uint16 from 0 to 65535, shaped (positions, channels, side, side)."""
        batch = np.empty((len(positions), channels, self._side, self._side), dtype=np.uint16)
        for slot, position in zip(batch, np.asarray(positions).tolist(), strict=True):
            image = self._rows[position]
            if len(image) > channels:
                image = np.rint((image * _LUMA[:, None, None]).sum(axis=0)).clip(0, WHITE)
            slot[:] = image
        return batch


@dataclass(frozen=True, eq=False)
class ImageInputs(Inputs):
    """`keys` are the SHA-256 of the files, and "" for a faulty row. `facts` are `store.FACTS`.

    `scratch` stands in for the cache where none is wanted, and is deleted with these inputs.
    """

    paths: list[str]
    keys: list[str]
    facts: np.ndarray
    scratch: _Scratch | None = None

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def colour(self) -> np.ndarray:
        """Whether each image has channels that differ."""
        return self.facts["channels"] == 3

    def likeness(self) -> np.ndarray:
        """One integer per row, equal for images with the same pixels, and -1 for a faulty row."""
        codes = np.unique(self.facts["likeness"], return_inverse=True)[1]
        return np.where(self.facts["channels"] > 0, codes, -1)

    def select(self, rows: np.ndarray) -> Self:
        kept = np.arange(len(self))[rows].tolist()
        paths, keys = ([each[row] for row in kept] for each in (self.paths, self.keys))
        return replace(self, paths=paths, keys=keys, facts=self.facts[rows])

    def digest(self) -> str:
        return hashlib.sha256(",".join(self.keys).encode()).hexdigest()

    def warnings(self, targets: dict[str, np.ndarray]) -> list[str]:
        found = []
        if repeats := len(self) - len(np.unique(self.likeness())):
            found.append(
                f"Images that repeat another row's: {repeats:,}. They stay on one side of every "
                "split, but count more than once."
            )
        if 0 < (colour := int(self.colour.sum())) < len(self):
            found.append(
                f"Of {len(self):,} images, {colour:,} have colour and the others are grey. "
                "If colour tells the source and not the grade, give --channels 1."
            )
        depths = np.unique(self.facts["depth"][self.facts["depth"] > 0])
        if len(depths) > 1:
            found.append(
                f"The 16-bit images fill different depths ({', '.join(map(str, depths))} bits), "
                "and each is scaled to its own. If brightness must be comparable between "
                "images, export them over the full 16 bits."
            )
        return found

    def pixels(self, side: int, cache: Path | None) -> Pixels:
        """The images as squares of this side. Any that the cache lacks are decoded first."""
        # What is mapped stays readable once its scratch folder is gone.
        place = cache or self.scratch or _Scratch()
        store = ImageStore(place.path if isinstance(place, _Scratch) else place, side)
        store.complete(self.paths, self.keys)
        return Pixels(store.pixels.open(self.keys), side)


def stored_side(settings: Settings) -> int:
    """The side at which images are cached: for fine-tuning, with pixels to spare for crops."""
    if settings.mode != "finetune":
        return settings.size
    return min(2 * settings.size, math.ceil(settings.size / math.sqrt(settings.crop)))


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """An image at its full size, as float32 from 0 to 1, shaped (channels, rows, columns)."""
    try:
        return decode(read_file(os.fspath(path)))[0] / np.float32(WHITE)
    except ImageError as error:
        raise StairwiseError(f"{path}: {error}.") from None


def read_images(
    sheet: Sheet, options: InputOptions, problems: Problems, *, side: int, cache: Path | None
) -> ImageInputs:
    """The images of the `image` column. Checking them puts them in the cache."""
    column = sheet.column(options.image or "image")
    root = sheet.folder if sheet.is_listing else (options.root or sheet.folder)
    folder = str(root.expanduser().absolute())
    if not Path(folder).is_dir():
        raise StairwiseError(f"--root {root} is not a folder.")
    cells = (sheet.frame[column] if sheet.is_listing else sheet.cells(column)).tolist()
    paths = [_locate(folder, cell) for cell in cells]
    for row, (cell, path) in enumerate(zip(cells, paths, strict=True)):
        if not path:
            problems.add(
                f"Images are missing. Paths count from {folder}; correct them, or give --root:",
                f"{sheet.where(row, column)}: {repr(cell) if cell else 'the cell is empty'}",
                row=row,
            )

    scratch = None
    if cache is None:
        scratch = _Scratch()
        cache = scratch.path
    store = ImageStore(cache, side)
    present = [row for row, path in enumerate(paths) if path]
    keys = [""] * len(paths)
    for row, outcome in zip(present, store.admit([paths[row] for row in present]), strict=True):
        if isinstance(outcome, str):
            keys[row] = outcome
            continue
        name = "" if sheet.is_listing else f": {cells[row]!r}"
        problems.add(
            "Images cannot be read. Replace them, or leave them out:",
            f"{sheet.where(row, column)}{name}: {outcome}",
            row=row,
        )
    facts = np.zeros(len(paths), dtype=FACTS)
    if good := [row for row, key in enumerate(keys) if key]:
        rows = store.facts.open([keys[row] for row in good])
        facts[good] = rows.take(range(len(good))).view(FACTS)[:, 0]
    return ImageInputs(paths, keys, facts, scratch)


def _locate(folder: str, cell: str) -> str:
    """The file that a cell names, also if Windows or macOS spelled it, or "" if there is none."""
    if not cell:
        return ""
    slashed = cell.replace("\\", "/")
    for spelling in (cell, slashed, *(unicodedata.normalize(f, slashed) for f in ("NFC", "NFD"))):
        # os.path, since pathlib takes longer than the file system and raises on odd names.
        path = os.path.join(folder, spelling)  # noqa: PTH118
        if os.path.exists(path):  # noqa: PTH110
            return path
    return ""
