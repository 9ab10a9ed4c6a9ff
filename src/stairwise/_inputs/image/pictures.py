"""PNG, JPEG, TIFF and the like as upright 16-bit pixels, and the limits that all images share."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from stairwise import _limits
from stairwise._errors import StairwiseError

WHITE = 65535
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "JPEG2000")
_DEPTHS = (8, 10, 12, 14, 16)
_SUBFILE_TYPE, _PHOTOMETRIC = 254, 262


class ImageError(StairwiseError):
    """Why one file gives no image, in words that can follow its name."""


def check_pixels(rows: int, columns: int) -> None:
    if rows * columns > _limits.IMAGE_PIXELS:
        raise ImageError(
            f"it has {rows:,} x {columns:,} pixels, and the limit is {_limits.IMAGE_PIXELS:,}"
        )


def one_frame_only(frames: int) -> None:
    if frames > 1:
        raise ImageError(f"it is a multi-frame or 3-D file ({frames:,} frames); export one frame")


def stretch(values: np.ndarray) -> np.ndarray:
    """Values of unknown range, from 0 at their least to 1 at their greatest."""
    if not np.isfinite(values).all():
        raise ImageError("some of its pixels are not finite numbers")
    return (values - values.min()) / (np.ptp(values) or 1)


def decode_picture(content: bytes) -> tuple[np.ndarray, int]:
    """uint16 from 0 to 65535, shaped (rows, columns) or (rows, columns, 3), and the bit depth.

    The depth is the one assumed for a file of more than 8 bits, and 0 where none was assumed.
    """
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ImageError("it is not a PNG, JPEG, TIFF or DICOM image, or is damaged") from None
    except Image.DecompressionBombError:
        raise ImageError(f"it has more than the limit of {_limits.IMAGE_PIXELS:,} pixels") from None
    check_pixels(image.height, image.width)
    one_frame_only(_count_frames(image))
    white_is_zero = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0
    is_deep_colour = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        pixels, depth = _deep(np.asarray(image))
        return WHITE - pixels if white_is_zero else pixels, depth
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    shallow = np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))
    if is_deep_colour and shallow.max() < 64:
        # Pillow keeps the upper eight bits of these, which here hold next to nothing.
        raise ImageError("it has 16-bit colour channels but fills few bits; save it as 16-bit grey")
    return shallow * np.uint16(257), 0


def _count_frames(image: Image.Image) -> int:
    """The pictures in a file, less a camera's depth map or a scanner's preview."""
    frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if image.format == "TIFF" and frames == 2:
        image.seek(1)
        frames -= getattr(image, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & 1
        image.seek(0)
    return frames


def _deep(values: np.ndarray) -> tuple[np.ndarray, int]:
    least, greatest = values.min(), values.max()
    if values.dtype.kind == "f" or least < 0 or greatest > WHITE:
        unit = values if least >= 0 and greatest <= 1 else stretch(values.astype(np.float64))
        return np.rint(unit * WHITE).astype(np.uint16), 0
    values = values.astype(np.uint16)
    # Files do not say how many of their 16 bits they use, unless they are 8-bit ones spread out.
    depth = next(depth for depth in _DEPTHS if greatest < 2**depth)
    if depth == 16 or (greatest % 257 == 0 and not (values % 257).any()):
        return values, 16
    return np.rint(np.arange(2**depth) * (WHITE / (2**depth - 1))).astype(np.uint16)[values], depth
