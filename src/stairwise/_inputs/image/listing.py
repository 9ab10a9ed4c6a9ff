"""In a folder of volumes, list each DICOM series once, and not slice by slice."""

from __future__ import annotations

import io
from dataclasses import replace
from pathlib import Path, PurePosixPath

from stairwise._inputs.image import dicom
from stairwise._inputs.image.decoding import decoding, is_dicom, read_file
from stairwise._inputs.image.pictures import ImageError
from stairwise._sheets.sheet import Sheet


def with_series_as_cases(listing: Sheet) -> Sheet:
    """Put its folder in the place of each single-frame DICOM file."""
    cells = [
        str(PurePosixPath(cell).parent) if _is_slice(listing.folder / cell) else cell
        for cell in listing.frame["image"]
    ]
    frame = listing.frame.assign(image=cells).drop_duplicates("image").reset_index(drop=True)
    return replace(listing, frame=frame, stored=frame, lines=listing.lines[: len(frame)])


def _is_slice(path: Path) -> bool:
    try:
        content = read_file(str(path))
        with decoding():
            if not is_dicom(content):
                return False
            tags = dicom.dcmread(io.BytesIO(content), force=True, stop_before_pixels=True)
            return dicom.frame_count(tags) == 1
    except ImageError:
        return False  # Reading the case reports the fault.
