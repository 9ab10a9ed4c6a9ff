import gzip
import struct
import subprocess
import sys
import zipfile
import zlib

import pandas as pd
import pytest

from stairwise import _limits
from stairwise._errors import StairwiseError
from stairwise._inputs.image.values import read_image
from stairwise._options import SheetOptions
from stairwise._sheets.sheet import read_sheet
from stairwise._sheets.writing import write_sheet

UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from stairwise._sheets.sheet import SheetOptions, StairwiseError, read_sheet
for path in sys.argv[1:]:
    try:
        read_sheet(path, ["a", "b"], SheetOptions())
    except StairwiseError as error:
        print(error)
"""


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".xlsx", ".parquet"])
@pytest.mark.parametrize("limit", ["rows", "SHEET_BYTES", "SHEET_CELLS", "SHEET_COLUMNS"])
def test_each_format_keeps_each_limit(tmp_path, monkeypatch, suffix, limit):
    path = tmp_path / f"a{suffix}"
    write_sheet(pd.DataFrame({"a": ["x" * 1000] * 50, "b": 1}), path)
    assert len(read_sheet(path, ["a"], SheetOptions(), limit=50)) == 50
    if limit != "rows":
        monkeypatch.setattr(_limits, limit, 5000 if limit == "SHEET_BYTES" else 1)
    if (suffix, limit) == (".xlsx", "SHEET_BYTES"):
        assert path.stat().st_size < sum(f.file_size for f in zipfile.ZipFile(path).infolist())
    with pytest.raises(StairwiseError, match="limit"):
        read_sheet(path, ["a"], SheetOptions(), limit=49 if limit == "rows" else 50)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 12_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0), b"IDAT")
    body = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))
    with pytest.raises(StairwiseError, match=r"limit.* 80,000,000"):
        read_image(tmp_path / "a.png")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_huge_sheets_are_refused_within_two_gigabytes_and_a_minute(tmp_path):
    kinds = {"size": (b"1,2\n", 3000), "rows": (b"1,2\n", 100), "line": (b",", 100)}
    for name, (piece, megabytes) in kinds.items():
        megabyte = gzip.compress(piece * (2**20 // len(piece)))
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(b"a,b\n") + megabyte * megabytes)
    command = [sys.executable, "-c", UNDER_A_CAP, *map(str, tmp_path.iterdir())]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert said.count("the limit of") == len(kinds)
