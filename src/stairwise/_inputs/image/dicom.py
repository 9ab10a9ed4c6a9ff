"""Decode DICOM as a viewer displays it: modality LUT, then VOI LUT or window, then inversion."""

from __future__ import annotations

import io

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.pixels import apply_color_lut, apply_windowing, get_decoder

from stairwise._inputs.image.decompressor import decompress
from stairwise._inputs.image.pictures import (
    WHITE,
    ImageError,
    check_single_frame,
    check_size,
    stretch,
)


def decode_dicom(content: bytes) -> np.ndarray:
    """Return the image as uint16 from 0 to 65535, shaped (rows, columns) or (rows, columns, 3)."""
    dataset = pydicom.dcmread(io.BytesIO(content), force=True)
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ImageError("it is a DICOM file without an image, such as a report")
    check_single_frame(int(dataset.get("NumberOfFrames") or 1))
    check_size(dataset.Rows, dataset.Columns)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
        )
    decoder = get_decoder(dataset.file_meta.TransferSyntaxUID)
    if not decoder.is_available:
        raise ImageError(
            f"its compression, {decoder.UID.name}, needs one of these packages: "
            + "; ".join(decoder.missing_dependencies)
        )
    stored = decompress(content) if decoder.is_encapsulated else dataset.pixel_array
    if stored.ndim > 2 + (dataset.SamplesPerPixel > 1):
        check_single_frame(len(stored))
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)[..., :3]
        return _to_uint16(colours / np.iinfo(colours.dtype).max)
    if stored.ndim == 3:
        return _to_uint16(stored / (2**dataset.BitsStored - 1))
    if stored.dtype.itemsize > 2:
        return _to_uint16(_brightness(stored.astype(np.float64), dataset))
    # Converting each possible value once is much faster than converting millions of pixels.
    minimum, maximum = int(stored.min()), int(stored.max())
    table = _to_uint16(_brightness(np.arange(minimum, maximum + 1, dtype=np.float64), dataset))
    return table[stored.astype(np.int32) - minimum]


def _to_uint16(unit: np.ndarray) -> np.ndarray:
    return np.rint(np.clip(unit, 0, 1) * WHITE).astype(np.uint16)


def _brightness(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Convert stored values to brightness from 0 to 1."""
    little_endian = dataset.file_meta.TransferSyntaxUID.is_little_endian
    modality = _functional_group(dataset, "PixelValueTransformationSequence")
    if modality.get("ModalityLUTSequence"):
        values = _apply_lut(stored, modality.ModalityLUTSequence[0], little_endian)[0]
    else:
        slope = _first_number(modality, "RescaleSlope") or 1
        values = stored * slope + (_first_number(modality, "RescaleIntercept") or 0)

    voi = _functional_group(dataset, "FrameVOILUTSequence")
    center, width = _first_number(voi, "WindowCenter"), _first_number(voi, "WindowWidth")
    if voi.get("VOILUTSequence"):
        entries, white = _apply_lut(values, voi.VOILUTSequence[0], little_endian)
        unit = entries / white
    elif center is not None and width is not None and width > 0:
        unit = _apply_window(values, center, width, voi.get("VOILUTFunction") or "LINEAR")
    elif dataset.get("BitsStored") == 8 and np.array_equal(values, stored) and stored.min() >= 0:
        unit = values / 255
    else:
        unit = stretch(values)

    # Both tags describe the same inversion, and files often carry both.
    inverse = (
        dataset.PhotometricInterpretation == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    return 1 - unit if inverse else unit


def _functional_group(dataset: Dataset, name: str) -> Dataset:
    """Return the dataset that holds a group of tags. Enhanced DICOM nests them in sequences."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if dataset.get(groups) and dataset[groups][0].get(name):
            return dataset[groups][0][name][0]
    return dataset


def _first_number(dataset: Dataset, name: str) -> float | None:
    if name not in dataset or dataset[name].VM == 0:
        return None
    return float(dataset[name][0] if dataset[name].VM > 1 else dataset[name].value)


def _apply_lut(values: np.ndarray, lut: Dataset, little_endian: bool) -> tuple[np.ndarray, int]:
    """Map values through a lookup table. Also return the output value that stands for white.

    pydicom 3.0's own functions compute the index in the type of the entries, so a long table of
    8-bit entries wraps around.
    """
    count, first, bits = lut.LUTDescriptor
    count = count % 2**16 or 2**16
    if not isinstance(lut.LUTData, bytes):
        table = np.atleast_1d(np.array(lut.LUTData))
    elif len(lut.LUTData) < 2 * count and bits == 8:
        table = np.frombuffer(lut.LUTData, dtype=np.uint8)
    else:
        table = np.frombuffer(lut.LUTData, dtype="<u2" if little_endian else ">u2")
    if len(table) < count:
        raise ImageError("its lookup table is shorter than it says")
    positions = np.clip(np.rint(values) - first, 0, count - 1).astype(np.intp)
    # Some scanners declare 16 bits for a table that fills 12, and some the reverse.
    used = int(table.max()).bit_length()
    return table[positions].astype(np.float64), 2 ** (bits if 0 <= bits - used < 4 else used) - 1


def _apply_window(values: np.ndarray, center: float, width: float, function: str) -> np.ndarray:
    # pydicom scales its output to the stored range, so one unsigned bit gives 0 to 1.
    window = Dataset()
    window.PhotometricInterpretation = "MONOCHROME2"
    window.BitsStored, window.PixelRepresentation = 1, 0
    window.WindowCenter, window.WindowWidth = center, max(width, 1)
    if function in ("SIGMOID", "LINEAR_EXACT"):
        window.VOILUTFunction, window.WindowWidth = function, width
    with np.errstate(over="ignore"):
        return apply_windowing(values, window)
