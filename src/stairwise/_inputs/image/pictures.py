"""Decode PNG, JPEG, TIFF and similar files with Pillow. Also holds the checks that DICOM shares."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from stairwise import _limits
from stairwise._errors import StairwiseError

WHITE = 65535
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "JPEG2000")
_DEPTHS = (8, 10, 12, 14, 16)


class ImageError(StairwiseError):
    """A file cannot be read as an image. The message is written to follow the file's name."""


def check_size(rows: int, columns: int) -> None:
    """Refuse an image that is too large, before it is decoded."""
    if rows * columns > _limits.IMAGE_PIXELS:
        raise ImageError(
            f"it has {rows:,} x {columns:,} pixels, and the limit is {_limits.IMAGE_PIXELS:,}"
        )


def check_single_frame(frames: int) -> None:
    """Refuse a stack of images."""
    if frames > 1:
        raise ImageError(f"it is a multi-frame or 3-D file ({frames:,} frames); export one frame")


def stretch(values: np.ndarray) -> np.ndarray:
    """Scale values linearly, so that the minimum becomes 0 and the maximum 1."""
    if not np.isfinite(values).all():
        raise ImageError("some of its pixels are not finite numbers")
    return (values - values.min()) / (np.ptp(values) or 1)


def decode_picture(content: bytes) -> tuple[np.ndarray, int]:
    """Decode a file that is not DICOM, and turn it upright.

    Returns:
        The pixels as uint16 from 0 to 65535, shaped (rows, columns) or (rows, columns, 3); and
        the bit depth that was guessed for a 16-bit file, or 0 for other files.
    """
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ImageError("it is not a PNG, JPEG, TIFF or DICOM image, or is damaged") from None
    except Image.DecompressionBombError:
        raise ImageError(f"it has more than the limit of {_limits.IMAGE_PIXELS:,} pixels") from None
    check_size(image.height, image.width)
    check_single_frame(_count_frames(image))
    white_is_zero = getattr(image, "tag_v2", {}).get(Tag.PhotometricInterpretation) == 0
    has_16_bit_colour = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        pixels, depth = _scale_to_16_bits(np.asarray(image))
        return WHITE - pixels if white_is_zero else pixels, depth
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    eight_bit = np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))
    if has_16_bit_colour and eight_bit.max() < 64:
        # Pillow keeps only the upper 8 bits of 16-bit colour, so this image would be nearly black.
        raise ImageError("it has 16-bit colour channels but fills few bits; save it as 16-bit grey")
    return eight_bit * np.uint16(257), 0


def _count_frames(image: Image.Image) -> int:
    """Count the images in a file, ignoring a camera's depth map or a scanner's preview."""
    frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if image.format == "TIFF" and frames == 2:
        image.seek(1)
        frames -= getattr(image, "tag_v2", {}).get(Tag.NewSubfileType, 0) & 1
        image.seek(0)
    return frames


def _scale_to_16_bits(values: np.ndarray) -> tuple[np.ndarray, int]:
    minimum, maximum = values.min(), values.max()
    if values.dtype.kind == "f" or minimum < 0 or maximum > WHITE:
        unit = values if minimum >= 0 and maximum <= 1 else stretch(values.astype(np.float64))
        return np.rint(unit * WHITE).astype(np.uint16), 0
    values = values.astype(np.uint16)
    # A file does not say how many of its 16 bits it uses, so the brightest pixel decides.
    # If all values are multiples of 257, it is an 8-bit image already scaled to 16 bits.
    depth = next(depth for depth in _DEPTHS if maximum < 2**depth)
    if depth == 16 or (maximum % 257 == 0 and not (values % 257).any()):
        return values, 16
    return np.rint(np.arange(2**depth) * (WHITE / (2**depth - 1))).astype(np.uint16)[values], depth
