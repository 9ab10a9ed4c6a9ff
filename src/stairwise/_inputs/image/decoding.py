"""One image file, of any format, as pixels."""

from __future__ import annotations

import stat
from pathlib import Path

import numpy as np
from PIL import Image

from stairwise import _limits
from stairwise._inputs.image.pictures import WHITE, ImageError, decode_picture

_VOLUMES = (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd")


def read_file(path: str) -> bytes:
    if path.lower().endswith(_VOLUMES):
        raise ImageError("it is a 3-D format; export one slice as PNG or DICOM")
    try:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            raise ImageError("it is a folder or a device, not a file")
        if status.st_size > _limits.IMAGE_BYTES:
            raise ImageError(f"it is over the limit of {_limits.IMAGE_BYTES // 2**20} MB")
        return Path(path).read_bytes()
    except OSError as error:
        raise ImageError(f"it cannot be opened ({error.strerror})") from None


def decode(content: bytes) -> tuple[np.ndarray, int]:
    """uint16 shaped (channels, rows, columns), with one channel if grey, and any assumed depth."""
    if not content:
        raise ImageError("the file is empty")
    try:
        # DICOM without its preamble starts with a tag of group 2 or 8.
        if content[128:132] == b"DICM" or content[:2] in (b"\x02\x00", b"\x08\x00"):
            from stairwise._inputs.image.dicom import decode_dicom

            pixels, depth = decode_dicom(content), 0
        else:
            pixels, depth = decode_picture(content)
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # A damaged file surfaces as any error of a decoder's inner layers.
        raise ImageError(f"it cannot be decoded ({' '.join(str(error).split())[:300]})") from None
    if pixels.ndim == 2:
        return pixels[None], depth
    planes = np.moveaxis(pixels, -1, 0)
    is_grey = np.array_equal(planes[0], planes[1]) and np.array_equal(planes[0], planes[2])
    return planes[:1] if is_grey else planes, depth


def shrink(pixels: np.ndarray, side: int) -> np.ndarray:
    """The whole image as a square, antialiased, in all 16 bits."""
    if pixels.shape[1:] == (side, side):
        return np.ascontiguousarray(pixels)
    planes = [
        Image.fromarray(plane.astype(np.float32)).resize((side, side), Image.Resampling.BILINEAR)
        for plane in pixels
    ]
    return np.rint([np.asarray(plane) for plane in planes]).clip(0, WHITE).astype(np.uint16)
