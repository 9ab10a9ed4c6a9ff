"""Write an image that is in memory as a lossless file, so that it is read as any file is."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag

from stairwise import _limits
from stairwise._inputs.image.pictures import ImageError, check_size

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_CHANNEL_COUNTS = (1, 3, 4)


def name_of(image: object, position: int) -> str:
    """Return the name of the file that an image came from, or else its place in the list."""
    name = getattr(image, "filename", None) or getattr(image, "name", None)
    return os.fspath(name) if name and isinstance(name, str | Path) else f"image {position + 1}"


def file_content(image: object) -> bytes:
    """Turn bytes, an open file, a PIL image or an array into the content of an image file."""
    try:
        if isinstance(image, bytes | bytearray | memoryview):
            return bytes(image)
        if isinstance(image, Image.Image):
            return _encode(image)
        if hasattr(image, "read"):
            return _read_whole(image)
        if hasattr(image, "__array__"):
            return _encode(_from_array(image))
    except ImageError:
        raise
    except (OSError, ValueError) as error:
        raise ImageError(f"it cannot be read ({error})") from None
    raise ImageError(
        f"it is a {type(image).__name__}, not a path, a PIL image, an array, bytes or an open file"
    )


def _read_whole(file: Any) -> bytes:
    if isinstance(file, io.TextIOBase):
        raise ImageError("it was opened as text; open it with the mode 'rb'")
    if getattr(file, "seekable", None) and file.seekable():
        file.seek(0)
    # One byte more than the limit is enough for the file to be refused.
    return file.read(_limits.IMAGE_BYTES + 1)


def _encode(image: Image.Image) -> bytes:
    check_size(image.height, image.width)
    upright, content = ImageOps.exif_transpose(image), io.BytesIO()
    if upright.mode in _PNG_MODES or "transparency" in upright.info:
        upright.save(content, "PNG", compress_level=0)
    else:
        # Pillow leaves it to the reader to invert a deep grey image whose zero is white.
        is_inverted = getattr(image, "tag_v2", {}).get(Tag.PhotometricInterpretation) == 0
        tags = {Tag.PhotometricInterpretation: 0} if is_inverted else {}
        upright.save(content, "TIFF", compression="raw", tiffinfo=tags)
    return content.getvalue()


def _from_array(array: Any) -> Image.Image:
    pixels = _channels_last(np.asarray(array.detach().cpu() if hasattr(array, "detach") else array))
    if pixels.dtype.kind not in "biuf":
        raise ImageError(f"it is an array of {pixels.dtype}, not of numbers")
    lowest, highest = pixels.min(), pixels.max()
    if pixels.dtype.kind in "bf":
        if not 0 <= lowest <= highest <= 1:
            raise ImageError(
                f"its floats run from {lowest:g} to {highest:g}; scale them from 0 (black) to 1 "
                "(white), or give whole numbers"
            )
        if pixels.ndim == 2:
            return Image.fromarray(pixels.astype(np.float32))
        return Image.fromarray(np.rint(pixels * 255.0).astype(np.uint8))
    if 0 <= lowest <= highest <= 255:
        return Image.fromarray(pixels.astype(np.uint8))
    if pixels.ndim == 3:
        raise ImageError(f"its colours run from {lowest} to {highest}, not within 0 to 255")
    fits_16_bits = 0 <= lowest <= highest < 2**16
    return Image.fromarray(pixels.astype(np.uint16 if fits_16_bits else np.float32))


def _channels_last(pixels: np.ndarray) -> np.ndarray:
    """Shape an array (rows, columns) if it has one channel, and else (rows, columns, channels)."""
    shape = pixels.shape
    if pixels.ndim == 3 and shape[2] not in _CHANNEL_COUNTS and shape[0] in (1, 3):
        pixels = np.moveaxis(pixels, 0, -1)
    has_channels = pixels.ndim == 3 and pixels.shape[2] in _CHANNEL_COUNTS
    if not pixels.size or not (pixels.ndim == 2 or has_channels):
        raise ImageError(
            f"it has the shape {shape}, but one image is (rows, columns), with any channels first "
            "or last; give several images as a list"
        )
    check_size(*pixels.shape[:2])
    return pixels[..., 0] if has_channels and pixels.shape[2] == 1 else pixels
