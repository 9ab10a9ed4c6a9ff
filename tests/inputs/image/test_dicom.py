import base64
import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_windowing

from stairwise._errors import StairwiseError
from stairwise._inputs.image import decompressor
from stairwise._inputs.image.values import read_image

RAMP = np.array([[0, 1000, 4095], [7, 2048, 3000]], dtype=np.uint16)


def dicom(pixels, photometric="MONOCHROME2", bits=12, **tags):
    dataset = Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, photometric, bits)
    dataset.update(tags)
    return dataset


@pytest.fixture
def shown(tmp_path):
    def read(dataset, syntax=None):
        dataset.file_meta.TransferSyntaxUID = syntax or dataset.file_meta.TransferSyntaxUID
        dataset.save_as(tmp_path / "IM0001", enforce_file_format=True)
        return read_image(tmp_path / "IM0001")

    return read


@pytest.mark.parametrize("shape", [{}, {"PresentationLUTShape": "INVERSE"}])
def test_monochrome1_is_inverted_once_after_the_window(shown, shape):
    plain = dicom(RAMP, WindowCenter=1500, WindowWidth=2000)
    inverse = dicom(4095 - RAMP, "MONOCHROME1", WindowCenter=2596, WindowWidth=2000, **shape)
    np.testing.assert_allclose(shown(inverse), shown(plain), atol=2e-5)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_match_pydicom(shown, function):
    dataset = dicom(RAMP, WindowCenter=[1500, 9], WindowWidth=[2000, 9], VOILUTFunction=function)
    np.testing.assert_allclose(shown(dataset)[0], apply_windowing(RAMP, dataset) / 4095, atol=2e-5)


def test_the_rescale_comes_before_the_window_also_where_both_are_nested(shown):
    rescale = {"RescaleSlope": 2, "RescaleIntercept": -1000}
    window = {"WindowCenter": 1000, "WindowWidth": 2000, "VOILUTFunction": "LINEAR_EXACT"}
    assert shown(dicom(RAMP, **rescale, **window))[0, 0] == pytest.approx([0, 0.5, 1], abs=1e-4)
    group = Dataset()
    group.PixelValueTransformationSequence, group.FrameVOILUTSequence = [Dataset()], [Dataset()]
    group.PixelValueTransformationSequence[0].update(rescale)
    group.FrameVOILUTSequence[0].update(window)
    nested = dicom(RAMP, SharedFunctionalGroupsSequence=[group])
    assert shown(nested)[0, 0] == pytest.approx([0, 0.5, 1], abs=1e-4)


@pytest.mark.parametrize("stored", ["US", "<u2", "u1"])
def test_a_long_voi_table_of_eight_bit_entries_does_not_wrap(shown, stored):
    table, lut = np.arange(4096) // 16, Dataset()
    lut.add_new("LUTDescriptor", "US", [4096, 0, 8])
    content = ("US", table.tolist()) if stored == "US" else ("OW", table.astype(stored).tobytes())
    lut.add_new("LUTData", *content)
    image = shown(dicom(RAMP, VOILUTSequence=[lut]))
    assert np.rint(image[0, 0] * 255).tolist() == [0, 62, 255]


def test_without_a_window_deep_values_fill_the_range(shown):
    image = shown(dicom(np.int16([[-50, 0, 150]]), bits=16, WindowCenter=None, WindowWidth=None))
    assert image[0, 0] == pytest.approx([0, 0.25, 1], abs=1e-4)


def test_colour_keeps_its_channels(shown):
    pixels = np.uint8([[[255, 0, 51]] * 2])
    assert shown(dicom(pixels, "RGB", 8))[:, 0, 0] == pytest.approx([1, 0, 0.2])


def test_a_file_without_preamble_or_suffix(tmp_path):
    dataset = dicom(RAMP)
    del dataset.file_meta
    dataset.save_as(tmp_path / "1.2.3", implicit_vr=True)
    np.testing.assert_allclose(read_image(tmp_path / "1.2.3")[0], RAMP / 4095, atol=1e-5)


def test_what_is_not_one_image_is_refused_by_name(shown):
    with pytest.raises(StairwiseError, match=r"IM0001: .*multi-frame.*2 frames"):
        shown(dicom(np.stack([RAMP, RAMP])))
    with pytest.raises(StairwiseError, match=r"IM0001: .*limit"):
        shown(dicom(RAMP, Rows=60000, Columns=60000))
    report = dicom(RAMP)
    del report.PixelData
    with pytest.raises(StairwiseError, match=r"IM0001: .*without an image"):
        shown(report)


def test_the_public_samples(data):
    folder = data / "dicom-samples"
    derived = []
    for name, rows, columns in pd.read_csv(folder / "labels.csv")[
        ["image", "rows", "columns"]
    ].values:
        image = read_image(folder / name)
        assert image.shape == (1, rows, columns)
        assert np.ptp(image) > 0.5
        derived += [image] if "derived" in name else []
    assert len(derived) == 3
    assert np.ptp(derived, axis=0).max() < 0.001


def test_a_decoder_that_dies_costs_one_file_only(shown, monkeypatch):
    dataset = dicom(RAMP)
    dataset.compress(pydicom.uid.RLELossless, encoding_plugin="pydicom")
    np.testing.assert_allclose(shown(dataset)[0], RAMP / 4095, atol=1e-5)
    with monkeypatch.context() as patch:
        patch.setattr(decompressor.pickle, "dump", lambda content, pipe: pipe.write(b"."))
        with pytest.raises(StairwiseError, match=r"IM0001: .*crashed"):
            shown(dataset)
    np.testing.assert_allclose(shown(dataset)[0], RAMP / 4095, atol=1e-5)
    dataset.Rows = 50
    with pytest.raises(StairwiseError, match=r"IM0001: .*cannot be decoded"):
        shown(dataset)


SCRIPT = """
import multiprocessing, pathlib, sys
from stairwise._inputs.image.decompressor import decompress
multiprocessing.current_process().daemon = True  # As in a Dask worker.
print(decompress(pathlib.Path(sys.argv[1]).read_bytes(), "1.2.840.10008.1.2.5").tolist())
"""


def test_decompression_works_in_a_daemon_and_in_a_script_without_a_main_guard(tmp_path):
    dataset = dicom(RAMP)
    dataset.compress(pydicom.uid.RLELossless, encoding_plugin="pydicom")
    dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "a.dcm"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (run.stdout.strip(), run.stderr) == (str(RAMP.tolist()), "")


def test_a_folder_named_dl_on_the_path_does_not_break_gdcm(tmp_path):
    (tmp_path / "dl").mkdir()
    compressed(JPEG_12_BIT, pydicom.uid.JPEGExtended12Bit).save_as(tmp_path / "a.dcm")
    code = (
        "import dl, pathlib, sys\n"
        "from stairwise._inputs.image.decoding import decode\n"
        "print(decode(pathlib.Path('a.dcm').read_bytes())[0].max(), sys.modules['dl'] is dl)"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}
    )
    assert output.split() == [b"65535", b"True"]


# BLOCKS, encoded without loss by libjpeg-turbo and by OpenJPH.
BLOCKS = np.kron(np.uint16([[0, 1000], [2000, 4095]]), np.ones((8, 8), np.uint16))
JPEG_12_BIT = base64.b64decode(
    "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB"
    "AQEBAQEBAQEBAQEBAQEBAQEBAQH/wQALDAAQABABAREA/8QAFQABAQAAAAAAAAAAAAAAAAAADQ//xAAUEAEAAAAAAAAA"
    "AAAAAAAAAAAA/9oACAEBAAA/AJ//AJ9APoCgvD//2Q=="
)
HTJ2K = base64.b64decode(
    "/0//UQApQAAAAAAQAAAAEAAAAAAAAAAAAAAAEAAAABAAAAAAAAAAAAABDwEB/1AACAACAAAACf9SAAwAAgABAAEEBEAB"
    "/1wAByCIiIiI/2QAFwABT3BlbkpQSCBWZXIgMC4yNi4zLv+QAAoAAAAAAN4AAf+TwAAvpED/f/9//3//f/9//3+fD5AP"
    "kJJPyb/gX/Av+Bf8C/4F/39/PuD/f3zA/3/5gHyAZYEp+Q38L/g1+y/4mv0LvmY/Jf8Ffkr+C35K/gu+h35NPp68Qfxg"
    "PAD8YBwAPhgHgL/gX/Bf8F/wL/gXfE2+Jm8QN4gDwAHgAHAAOAAcAP4B69frL9YGusaGOhABjJQAsbMBwAAtOAAFrQAA"
    "nOfPn+9a+ha0oAW+KcSOU4ICeQDPf/75ohdXwQpW8O8AGMB79lKB7LsAIv7zwEBVAP/Z"
)


def compressed(frame, syntax, pixels=BLOCKS, bits=12):
    dataset = dicom(pixels, bits=bits, PixelData=encapsulate([frame]))
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def encoded(pixels, kind, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("frame", "syntax", "bits"),
    [
        (JPEG_12_BIT, pydicom.uid.JPEGExtended12Bit, 12),
        (HTJ2K, pydicom.uid.HTJ2KLossless, 16),
        (encoded(BLOCKS, "JPEG2000", no_jp2=True), pydicom.uid.JPEG2000MCLossless, 16),
        (BLOCKS.astype("<u2").tobytes(), "1.2.840.10008.1.2.1.98", 12),
    ],
    ids=["12-bit JPEG", "HTJ2K", "JPEG 2000 Part 2", "encapsulated uncompressed"],
)
def test_syntaxes_that_pydicom_does_not_pass_to_its_decoders(shown, frame, syntax, bits):
    image = shown(compressed(frame, syntax, bits=bits))
    np.testing.assert_array_equal(np.rint(image[0] * 4095), BLOCKS)


def test_progressive_jpeg(shown):
    pixels = (BLOCKS >> 4).astype(np.uint8)
    frame = encoded(pixels, "JPEG", progressive=True, quality=100)
    image = shown(compressed(frame, "1.2.840.10008.1.2.4.55", pixels, 8))
    np.testing.assert_array_equal(np.rint(image[0] * 255), pixels)


def test_a_syntax_without_a_decoder_is_refused_with_a_remedy(shown, monkeypatch):
    with pytest.raises(StairwiseError, match=r"HEVC.*export it uncompressed"):
        shown(compressed(b"video ", pydicom.uid.HEVCMP51))
    decoder = pydicom.pixels.get_decoder(pydicom.uid.JPEGLossless)
    monkeypatch.setattr(decoder, "_available", {})
    with pytest.raises(StairwiseError, match=r"JPEG Extended.*install python-gdcm"):
        shown(compressed(JPEG_12_BIT, pydicom.uid.JPEGExtended12Bit))


@pytest.mark.parametrize(
    ("pixels", "photometric", "tags", "expected"),
    [
        ([-30000, 0, 500, 1000], "MONOCHROME2", [("SS", -30000)], [0, 0, 0.5, 1]),
        ([-30000, 0, 500, 1000], "MONOCHROME2", [("US", 35536)], [0, 0, 0.5, 1]),
        ([30000, 0, 500, 1000], "MONOCHROME2", [("SS", 30000)], [0, 0, 0.5, 1]),
        ([30000, 0, 250, 1000], "MONOCHROME1", [("SS", 30000)], [0, 1, 0.75, 0]),
        (
            [-900, -800, 0, 250, 1000],
            "MONOCHROME2",
            [("SS", -999), ("SS", -700)],
            [0, 0, 0, 0.25, 1],
        ),
        ([0, 0, 0, 1000], "MONOCHROME2", [("SS", 0)], [0, 0, 0, 1]),
    ],
)
def test_padding_is_black_and_left_out_of_the_range(shown, pixels, photometric, tags, expected):
    dataset = dicom(np.int16([pixels]), photometric, 16)
    for name, tag in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), tags, strict=False):
        dataset.add_new(name, *tag)
    assert shown(dataset)[0, 0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("order", "bits", "entries"),
    [
        ("<u2", 16, [0, 0x5500, 0xAA00, 0xFF00]),
        (">u2", 16, [0, 0x5500, 0xAA00, 0xFF00]),
        ("<u2", 8, [0, 0x55, 0xAA, 0xFF]),
        ("u1", 8, [0, 0x55, 0xAA, 0xFF]),
    ],
)
def test_palettes_in_every_byte_order_and_width(tmp_path, order, bits, entries):
    dataset = dicom(np.uint8([[0, 1, 2, 3]]), "PALETTE COLOR", 8)
    for colour, table in (("Red", entries), ("Green", entries[::-1]), ("Blue", [0] * 4)):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [4, 0, bits])
        dataset.add_new(
            f"{colour}PaletteColorLookupTableData", "OW", np.array(table, order).tobytes()
        )
    if order == ">u2":
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRBigEndian
    pydicom.dcmwrite(tmp_path / "a.dcm", dataset, enforce_file_format=True)
    thirds = np.arange(4) / 3
    expected = [thirds, thirds[::-1], np.zeros(4)]
    np.testing.assert_allclose(read_image(tmp_path / "a.dcm")[:, 0], expected, atol=0.004)


def linear_lut(first):
    lut = Dataset()
    lut.add_new("LUTDescriptor", "SS" if first < 0 else "US", [4096, first, 12])
    lut.add_new("LUTData", "OW", np.arange(4096, dtype="<u2").tobytes())
    return lut


@pytest.mark.parametrize(
    "syntax", [pydicom.uid.ImplicitVRLittleEndian, pydicom.uid.ExplicitVRLittleEndian]
)
@pytest.mark.parametrize(("dtype", "first"), [("u2", -1024), ("i2", 40000), ("u2", 40000)])
def test_the_sign_of_a_voi_table_follows_the_rescaled_values(shown, syntax, dtype, first):
    tags = {"RescaleSlope": 1, "RescaleIntercept": first, "VOILUTSequence": [linear_lut(first)]}
    image = shown(dicom(RAMP.astype(dtype), bits=16, **tags), syntax)
    np.testing.assert_allclose(image[0], RAMP / 4095, atol=1e-5)


@pytest.mark.parametrize(
    ("sop_class", "expected"),
    [
        (pydicom.uid.XRayAngiographicImageStorage, [0, 0.25, 1]),
        (pydicom.uid.XRayRadiofluoroscopicImageStorage, [0, 0.25, 1]),
        (pydicom.uid.ComputedRadiographyImageStorage, [0, 0.125, 0.77375]),
    ],
)
def test_angiography_is_displayed_without_its_modality_lut(shown, sop_class, expected):
    window = {"WindowCenter": 2000, "WindowWidth": 4000, "VOILUTFunction": "LINEAR_EXACT"}
    lut = linear_lut(0)
    lut.LUTData = np.interp(range(4096), [0, 1000, 4095], [0, 500, 3095]).astype("<u2").tobytes()
    dataset = dicom(RAMP, SOPClassUID=sop_class, ModalityLUTSequence=[lut], **window)
    assert shown(dataset)[0, 0] == pytest.approx(expected, abs=1e-4)
