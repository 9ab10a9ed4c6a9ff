"""Listing a folder of images, so that it can be used as a sheet."""

from __future__ import annotations

import os
import re
from pathlib import Path

import pandas as pd

from stairwise._errors import StairwiseError

_PICTURES = {".png", ".jpg", ".jpeg", ".jfif", ".jp2", ".tif", ".tiff", ".bmp", ".gif", ".webp"}
_DICOM = {".dcm", ".dicom", ".ima"}
# These are listed too, so that the user is told that they cannot be read.
_UNREADABLE = {".nii", ".nrrd", ".mha", ".mhd", ".heic", ".heif", ".avif"}
_SYSTEM_FILES = {"dicomdir", "thumbs.db", "desktop.ini", "__macosx"}


def is_image_name(path: Path) -> bool:
    """Tell whether a file is an image, by its suffix or else by its first bytes.

    DICOM files often have no suffix, and old ones lack the marker that pydicom looks for.
    """
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _PICTURES | _DICOM | _UNREADABLE:
        return True
    if re.fullmatch(r"\.(csv|tsv|txt|xlsx|parquet)", suffix) or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(132)
    except OSError:
        return True
    return start[128:] == b"DICM" or start.startswith((b"\x08\x00", b"\xff\xd8\xff", b"\x89PNG"))


def list_images(path: Path) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return a table of the images below a folder, and any warnings.

    The column `image` holds the paths, and `level` the top subfolder, if there are subfolders.
    """
    if not path.is_dir():
        return pd.DataFrame({"image": [path.name]}), ()
    images, others, visited = [], 0, set()
    for parent, folders, files in os.walk(path, followlinks=True, onerror=_refuse_folder):
        real = os.path.realpath(parent)
        if real in visited:  # A symbolic link to a folder that is already listed.
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(filter(_is_user_file, folders))
        prefix = Path(parent).relative_to(path)
        for name in sorted(filter(_is_user_file, files)):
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
    return frame, notes if others else ()


def _is_user_file(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def _refuse_folder(error: OSError) -> None:
    raise StairwiseError(f"{error.filename} cannot be listed: {error.strerror}.")
