"""A folder of images in place of a sheet."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from stairwise._errors import StairwiseError

_PICTURES = {".png", ".jpg", ".jpeg", ".jfif", ".jp2", ".tif", ".tiff", ".bmp", ".gif", ".webp"}
_DICOM = {".dcm", ".dicom", ".ima"}
# Listed too, so that each is refused by name and not passed over.
_UNREADABLE = {".nii", ".nrrd", ".mha", ".mhd", ".heic", ".heif", ".avif"}
_LITTER = {"dicomdir", "thumbs.db", "desktop.ini", "__macosx"}


class Listing(NamedTuple):
    frame: pd.DataFrame
    notes: tuple[str, ...]


def is_image_name(path: Path) -> bool:
    """Whether a file is meant as an image. DICOM files often have a number for a name."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _PICTURES or suffix in _DICOM or suffix in _UNREADABLE:
        return True
    if re.fullmatch(r"\.(csv|tsv|txt|xlsx|parquet)", suffix) or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(132)
    except OSError:
        return True
    return start[128:] == b"DICM" or start.startswith((b"\x08\x00", b"\xff\xd8\xff", b"\x89PNG"))


def list_images(path: Path) -> Listing:
    """The images below a folder, as `image`, with their top subfolder, if any, as `level`."""
    if not path.is_dir():
        return Listing(pd.DataFrame({"image": [path.name]}), ())
    images, others, visited = [], 0, set()
    for parent, folders, files in os.walk(path, followlinks=True, onerror=_stop):
        real = os.path.realpath(parent)
        if real in visited:  # A link that leads back up.
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(filter(_is_content, folders))
        prefix = Path(parent).relative_to(path)
        for name in sorted(filter(_is_content, files)):
            if is_image_name(Path(parent, name)):
                images.append((prefix / name).as_posix())
            else:
                others += 1
    if not images:
        raise StairwiseError(f"There are no images in {path}. Give a sheet or a folder of images.")
    for image in images:
        if re.search("[\ud800-\udfff]", image):
            raise StairwiseError(f"The file name {image!a} is not valid Unicode. Rename the file.")
    frame = pd.DataFrame({"image": images})
    levels = [image.partition("/")[0] if "/" in image else "" for image in images]
    if any(levels):
        frame["level"] = levels
    notes = (f"Files in the folder that are not images, and were passed over: {others:,}.",)
    return Listing(frame, notes if others else ())


def _is_content(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LITTER


def _stop(error: OSError) -> None:
    raise StairwiseError(f"{error.filename} cannot be listed: {error.strerror}.")
