import subprocess
import sys

import numpy as np
import pandas as pd
import pydicom
import pytest
from pydicom.dataset import Dataset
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
    def read(dataset):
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
print(decompress(pathlib.Path(sys.argv[1]).read_bytes()).tolist())
"""


def test_decompression_works_in_a_daemon_and_in_a_script_without_a_main_guard(tmp_path):
    dataset = dicom(RAMP)
    dataset.compress(pydicom.uid.RLELossless, encoding_plugin="pydicom")
    dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "a.dcm"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (run.stdout.strip(), run.stderr) == (str(RAMP.tolist()), "")
