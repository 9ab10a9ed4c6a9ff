"""A column of image paths, checked, and the pixels that a network is fed."""

from __future__ import annotations

import hashlib
import io
import logging
import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from stairwise._cache import CachedArrays
from stairwise._errors import SHOWN_OF_EACH_KIND, StairwiseError
from stairwise._inputs.base import Preview, Reading, Values
from stairwise._inputs.image.decoding import decode, read_file
from stairwise._inputs.image.in_memory import file_content
from stairwise._inputs.image.paths import locate_images
from stairwise._inputs.image.pictures import WHITE, ImageError
from stairwise._inputs.image.store import FACTS, ImageStore

log = logging.getLogger("stairwise")

_THUMBNAIL = (384, 384)
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


class _Scratch:
    """A private folder in place of the cache, deleted when nothing refers to it any more."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="stairwise-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class Pixels:
    """Square images in the cache. `take` may be called from several threads."""

    def __init__(self, rows: CachedArrays, side: int) -> None:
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
class ImageValues(Values):
    """Checked image files.

    Attributes:
        paths: Each case's file.
        keys: The SHA-256 of each file, or "" for a faulty row.
        facts: What is known of each image without reading it again; see `store.FACTS`.
        scratch: A temporary folder in place of the cache, which is deleted with these values.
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

    def identities(self) -> np.ndarray:
        codes = np.unique(self.facts["likeness"], return_inverse=True)[1]
        return np.where(self.facts["channels"] > 0, codes, -1)

    def select(self, rows: np.ndarray) -> Self:
        kept = np.arange(len(self))[rows].tolist()
        paths, keys = ([each[row] for row in kept] for each in (self.paths, self.keys))
        return replace(self, paths=paths, keys=keys, facts=self.facts[rows])

    def digest(self) -> str:
        return hashlib.sha256(",".join(self.keys).encode()).hexdigest()

    def fingerprints(self) -> list[bytes]:
        return [bytes(original) for original in self.facts["original"]]

    def blank_warnings(self) -> list[str]:
        if blank := int(self.facts["constant"].sum()):
            return [
                f"{blank:,} of {len(self):,} images are all one shade, so their grades mean "
                "nothing. Check how they were exported, and any DICOM window."
            ]
        return []

    def warnings(self, targets: dict[str, np.ndarray]) -> list[str]:
        warnings = self.blank_warnings()
        if repeats := len(self) - len(np.unique(self.identities())):
            warnings.append(
                f"Images that repeat another row's: {repeats:,}. They stay on one side of every "
                "split, but count more than once."
            )
        if 0 < (colour := int(self.colour.sum())) < len(self):
            warnings.append(
                f"Of {len(self):,} images, {colour:,} have colour and the others are grey. "
                "If colour tells the source and not the grade, give --channels 1."
            )
        depths = np.unique(self.facts["depth"][self.facts["depth"] > 0])
        if len(depths) > 1:
            warnings.append(
                f"The 16-bit images fill different depths ({', '.join(map(str, depths))} bits), "
                "and each is scaled to its own. If brightness must be comparable between "
                "images, export them over the full 16 bits."
            )
        return warnings

    def preview(self, position: int) -> Preview:
        pixels = (read_image(self.paths[position]) * 255).round().astype(np.uint8)
        picture = Image.fromarray(pixels[0] if len(pixels) == 1 else np.moveaxis(pixels, 0, -1))
        picture.thumbnail(_THUMBNAIL)
        png = io.BytesIO()
        picture.save(png, "PNG")
        return Preview(Path(self.paths[position]).name, png.getvalue())

    def pixels(self, side: int, cache: Path | None) -> Pixels:
        """The images as squares of this side. Any that the cache lacks are decoded first."""
        # Memory-mapped pixels stay readable after their scratch folder is deleted.
        place = cache or self.scratch or _Scratch()
        store = ImageStore(place.path if isinstance(place, _Scratch) else place, side)
        store.complete(self.paths, self.keys)
        return Pixels(store.pixels.open(self.keys), side)


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """An image at its full size, as float32 from 0 to 1, shaped (channels, rows, columns)."""
    try:
        return decode(read_file(os.fspath(path)))[0] / np.float32(WHITE)
    except ImageError as error:
        raise StairwiseError(f"{path}: {error}.") from None


def read_images(reading: Reading, column: str, root: Path | None, side: int) -> ImageValues:
    """Check the images that a column names, and cache them as squares of this side."""
    sheet, problems, cache = reading.sheet, reading.problems, reading.cache
    column = sheet.column(column)
    if root is None or sheet.is_listing:
        root = sheet.folder
    folder = str(root.absolute())
    if not Path(folder).is_dir():
        raise StairwiseError(f"--root {root} is not a folder.")
    cells = (sheet.frame[column] if sheet.is_listing else sheet.cells(column)).tolist()
    on_disk = ["" if row in reading.in_memory else cell for row, cell in enumerate(cells)]
    paths = locate_images(folder, on_disk)
    for row, (cell, path) in enumerate(zip(cells, paths, strict=True)):
        if not path and row not in reading.in_memory:
            problems.add(
                f"Images are missing, or their names fit several files. Paths count from {folder}; "
                "correct them, or give --root:",
                f"{sheet.where(row, column)}: {repr(cell) if cell else 'the cell is empty'}",
                row=row,
            )

    scratch = None
    if cache is None:
        scratch = _Scratch()
        cache = scratch.path
    store = ImageStore(cache, side)
    outcomes: dict[int, str | ImageError] = {}
    for row, image in reading.in_memory.items():
        file = cache / f"image {row + 1}"
        try:
            file.write_bytes(file_content(image))
            paths[row] = str(file)
        except ImageError as error:
            outcomes[row] = ImageError(str(error))  # A traceback would keep the folder alive.
    present = [row for row, path in enumerate(paths) if path]
    outcomes |= zip(present, store.admit([paths[row] for row in present]), strict=True)
    keys = [""] * len(paths)
    for row, outcome in sorted(outcomes.items()):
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
    for row in np.flatnonzero(facts["constant"])[:SHOWN_OF_EACH_KIND].tolist():
        log.warning("%s: the image is blank.", sheet.where(row, column))
    return ImageValues(paths, keys, facts, scratch)
