"""Check the images and volumes that a sheet names, and put them in the cache."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from stairwise._errors import SHOWN_OF_EACH_KIND, StairwiseError
from stairwise._inputs.base import Reading
from stairwise._inputs.image.in_memory import file_content
from stairwise._inputs.image.paths import locate_images
from stairwise._inputs.image.pictures import ImageError, VolumeError
from stairwise._inputs.image.sets import ImageSets
from stairwise._inputs.image.store import FACTS, ImageStore
from stairwise._inputs.image.values import ImageValues, Scratch
from stairwise._inputs.image.window import Window
from stairwise._inputs.membership import Membership

log = logging.getLogger("stairwise")

Outcome = list[str] | ImageError
"""The keys of a file's images, or why it cannot be read."""


@dataclass(frozen=True)
class _Cell:
    row: int
    role: int
    column: str
    text: str


@dataclass
class ImageReader:
    """Reads one sheet's images, and caches them as squares of this `side`.

    `columns` are those of the views, and `root` is the folder that their paths start from.
    """

    reading: Reading
    columns: Sequence[str]
    root: Path | None
    side: int
    window: Window | None = None
    _scratch: Scratch | None = field(init=False, default=None)
    _cache: Path = field(init=False)

    def __post_init__(self) -> None:
        if self.reading.cache is None:
            self._scratch = Scratch()
            self._cache = self._scratch.path
        else:
            self._cache = self.reading.cache

    def read(self, *, as_sets: bool | None) -> ImageValues | ImageSets:
        """Read one image per row, or a set of them.

        With `as_sets` None, they are sets if most files are volumes. So one stray film among
        radiographs is a faulty row, and does not change the kind of model.
        """
        paths = self._locate()
        outcomes = self._admit_images(paths)
        stacks = [cell for cell, each in outcomes.items() if isinstance(each, VolumeError)]
        mostly_stacks = 2 * len(stacks) > len(paths)
        if self.window or as_sets or (as_sets is None and mostly_stacks):
            outcomes |= self._admit_volumes({cell: paths[cell] for cell in stacks})
        if as_sets is None and self.window:
            deep = [each for each in outcomes.values() if isinstance(each, list) and len(each) > 1]
            as_sets = 2 * len(deep) > len(paths)
        elif as_sets is None:
            as_sets = mostly_stacks
        keys = self._readable(outcomes, as_sets=as_sets)
        return self._sets(paths, keys) if as_sets else self._singles(paths, keys)

    def _fault(self, kind: str, cell: _Cell, detail: str) -> None:
        sheet = self.reading.sheet
        row = cell.row if sheet.owners is None else int(sheet.owners[cell.row])
        self.reading.problems.add(kind, f"{sheet.where(cell.row, cell.column)}{detail}", row=row)

    def _locate(self) -> dict[_Cell, str]:
        """Find the file of each cell. A row may lack some of its views, but not all."""
        sheet, in_memory = self.reading.sheet, self.reading.in_memory
        root = sheet.folder if self.root is None or sheet.is_listing else self.root
        folder = str(root.absolute())
        if not Path(folder).is_dir():
            raise StairwiseError(f"--root {root} is not a folder.")
        columns = list(map(sheet.column, self.columns))
        texts = [sheet.frame[each] if sheet.is_listing else sheet.cells(each) for each in columns]
        has_any = np.any([(each != "").to_numpy() for each in texts], axis=0)
        located: dict[_Cell, str] = {}
        for role, (column, own) in enumerate(zip(columns, map(list, texts), strict=True)):
            on_disk = ["" if row in in_memory else text for row, text in enumerate(own)]
            for row, path in enumerate(locate_images(folder, on_disk)):
                cell = _Cell(row, role, column, own[row])
                if row in in_memory:
                    located |= self._written(cell, in_memory[row])
                elif path:
                    located[cell] = path
                elif cell.text or not (has_any[row] or role):
                    self._fault(
                        "Images are missing, or their names fit several files. Paths count from "
                        f"{folder}; correct them, or give --root:",
                        cell,
                        f": {repr(cell.text) if cell.text else 'the cell is empty'}",
                    )
        return located

    def _written(self, cell: _Cell, image: object) -> dict[_Cell, str]:
        file = self._cache / f"image {cell.row + 1}"
        try:
            file.write_bytes(file_content(image))
        except ImageError as error:
            self._unreadable(cell, str(error))
            return {}
        return {cell: str(file)}

    def _unreadable(self, cell: _Cell, reason: str) -> None:
        name = "" if self.reading.sheet.is_listing else f": {cell.text!r}"
        kind = "Images cannot be read. Replace them, or leave them out:"
        self._fault(kind, cell, f"{name}: {reason}")

    def _admit_images(self, paths: dict[_Cell, str]) -> dict[_Cell, Outcome]:
        if self.window:
            # The window is part of a slice's key, so a single image is then a volume of one slice.
            return dict.fromkeys(paths, VolumeError())
        admitted = ImageStore(self._cache, self.side).admit(list(paths.values()))
        pairs = zip(paths, admitted, strict=True)
        return {cell: [each] if isinstance(each, str) else each for cell, each in pairs}

    def _admit_volumes(self, paths: dict[_Cell, str]) -> dict[_Cell, Outcome]:
        if not paths:
            return {}
        from stairwise._inputs.image.volume_store import VolumeStore  # It loads pydicom.

        store = VolumeStore(self._cache, self.side, self.window)
        return dict(zip(paths, store.admit(list(paths.values())), strict=True))

    def _readable(self, outcomes: dict[_Cell, Outcome], *, as_sets: bool) -> dict[_Cell, list[str]]:
        keys = {}
        for cell, outcome in outcomes.items():
            if isinstance(outcome, ImageError):
                self._unreadable(cell, str(outcome))
            elif len(outcome) > 1 and not as_sets:
                self._unreadable(cell, f"it has {len(outcome):,} slices, and is not one image")
            else:
                keys[cell] = outcome
        return keys

    def _singles(self, paths: dict[_Cell, str], keys: dict[_Cell, list[str]]) -> ImageValues:
        sheet = self.reading.sheet
        row_paths, row_keys = [""] * len(sheet), [""] * len(sheet)
        for cell, (key,) in keys.items():
            row_paths[cell.row], row_keys[cell.row] = paths[cell], key
        values = self._values(row_paths, row_keys)
        for row in np.flatnonzero(values.facts["constant"])[:SHOWN_OF_EACH_KIND].tolist():
            log.warning("%s: the image is blank.", sheet.where(row, sheet.column(self.columns[0])))
        return values

    def _sets(self, paths: dict[_Cell, str], keys: dict[_Cell, list[str]]) -> ImageSets:
        """A bag's images all belong to its first row, and its other rows have none."""
        sheet = self.reading.sheet
        owners = np.arange(len(sheet)) if sheet.owners is None else sheet.owners
        cells = sorted(keys, key=lambda cell: (owners[cell.row], cell.row, cell.role))
        items = [cell for cell in cells for _ in keys[cell]]
        images = self._values(
            [paths[cell] for cell in items], [key for cell in cells for key in keys[cell]]
        )
        counts = np.bincount(owners[[cell.row for cell in items]], minlength=len(sheet))
        roles = np.array([cell.role for cell in items], dtype=np.int64)
        return ImageSets(images, Membership(counts, roles), tuple(self.columns))

    def _values(self, paths: list[str], keys: list[str]) -> ImageValues:
        facts = np.zeros(len(keys), dtype=FACTS)
        if good := [row for row, key in enumerate(keys) if key]:
            rows = ImageStore(self._cache, self.side).facts.open([keys[row] for row in good])
            facts[good] = rows.take(range(len(good))).view(FACTS)[:, 0]
        return ImageValues(paths, keys, facts, self._scratch, self.window)
