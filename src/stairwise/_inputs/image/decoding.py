"""Read an image file of any supported format into an array of 16-bit pixels."""

from __future__ import annotations

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from stairwise import _limits
from stairwise._inputs.image.pictures import WHITE, ImageError, VolumeError, decode_picture

_OTHER_VOLUMES = (".nrrd", ".mha", ".mhd")
GZIP_MAGIC = b"\x1f\x8b"


def read_file(path: str) -> bytes:
    """Return the content of an image file, or raise ImageError with the reason."""
    if path.lower().endswith(_OTHER_VOLUMES):
        raise ImageError("this 3-D format is not read; save it as NIfTI or DICOM")
    try:
        status = Path(path).stat()
        if stat.S_ISDIR(status.st_mode):
            raise VolumeError("it is a folder, not one image")
        if not stat.S_ISREG(status.st_mode):
            raise ImageError("it is a device, not a file")
        if status.st_size > _limits.IMAGE_BYTES:
            raise ImageError(f"it is over the limit of {_limits.IMAGE_BYTES // 2**20} MB")
        return Path(path).read_bytes()
    except OSError as error:
        raise ImageError(f"it cannot be opened ({error.strerror})") from None


def is_dicom(content: bytes) -> bool:
    # DICOM without a preamble starts with a tag of group 2 or 8. pydicom's `is_dicom` does not
    # recognise such files.
    return content[128:132] == b"DICM" or content[:2] in (b"\x02\x00", b"\x08\x00")


def is_nifti(content: bytes) -> bool:
    """NIfTI is the only format here that is gzipped."""
    return content[:2] == GZIP_MAGIC or content[344:348] == b"n+1\0" or content[4:8] == b"n+2\0"


@contextmanager
def decoding() -> Iterator[None]:
    """Decoders raise errors of many types on damaged files. Turn them all into ImageError."""
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except Exception as error:
        raise ImageError(f"it cannot be decoded ({' '.join(str(error).split())[:300]})") from None


def decode(content: bytes) -> tuple[np.ndarray, int]:
    """Decode the content of an image file.

    Returns:
        The pixels as uint16, shaped (channels, rows, columns), with one channel if the image is
        grey; and the bit depth that had to be guessed, or 0 if the file left no doubt.
    """
    if not content:
        raise ImageError("the file is empty")
    with decoding():
        if is_dicom(content):
            from stairwise._inputs.image.dicom import decode_dicom

            pixels, depth = decode_dicom(content), 0
        elif is_nifti(content):
            raise VolumeError("it is a 3-D format, not one image")
        else:
            pixels, depth = decode_picture(content)
    return as_planes(pixels), depth


def as_planes(pixels: np.ndarray) -> np.ndarray:
    """Put the channels first, and keep only one if the image is grey."""
    if pixels.ndim == 2:
        return pixels[None]
    planes = np.moveaxis(pixels, -1, 0)
    is_grey = np.array_equal(planes[0], planes[1]) and np.array_equal(planes[0], planes[2])
    return planes[:1] if is_grey else planes


def shrink(pixels: np.ndarray, side: int) -> np.ndarray:
    """Resize the whole image to a square, with antialiasing and without losing bit depth."""
    if pixels.shape[1:] == (side, side):
        return np.ascontiguousarray(pixels)
    planes = [
        Image.fromarray(plane.astype(np.float32)).resize((side, side), Image.Resampling.BILINEAR)
        for plane in pixels
    ]
    return np.rint([np.asarray(plane) for plane in planes]).clip(0, WHITE).astype(np.uint16)
