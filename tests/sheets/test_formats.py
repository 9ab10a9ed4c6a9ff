import csv
import random

import numpy as np
import pandas as pd
import pytest

from stairwise._errors import StairwiseError
from stairwise._options import SheetOptions
from stairwise._sheets.sheet import read_sheet

QUOTED = ['"Great film', 'the end"', '"Yes" he said', 'a 5" scar', "plain", "so, so", "it's"]


def read(path, *named, **options):
    return read_sheet(path, named, SheetOptions(**options))


@pytest.mark.parametrize("seed", range(40))
def test_a_tsv_without_quoting_keeps_every_row_and_every_mark(tmp_path, seed):
    rng = random.Random(seed)
    order = rng.sample(["id", "text", "stars"], 3)
    texts = rng.choices(QUOTED[:2] + QUOTED[rng.choice([2, 4]) :], k=rng.randint(5, 30))
    rows = [{"id": f"p{i}", "text": text, "stars": "3"} for i, text in enumerate(texts)]
    lines = [order, *([row[name] for name in order] for row in rows)]
    (tmp_path / "a.tsv").write_text("".join("\t".join(line) + "\n" for line in lines))
    sheet = read(tmp_path / "a.tsv", "text", "stars")
    assert sheet.frame.to_dict("records") == rows
    assert bool(sheet.notes) == any(text.startswith('"') for text in texts)


def test_a_tsv_with_quoting_keeps_its_line_breaks(tmp_path):
    rows = [["a", "two\nlines", "1"], ["b", "tab\tand\nbreak", "2"], ["c", '"Yes"', "3"]]
    with (tmp_path / "a.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([["id", "text", "stars"], *rows])
    sheet = read(tmp_path / "a.tsv", "text")
    assert (sheet.frame.to_numpy().tolist(), sheet.notes) == (rows, ())


def test_a_header_below_the_limit_names_the_limit(tmp_path):
    (tmp_path / "a.csv").write_text("title,x\n" * 200 + "a,b\n1,2\n")
    with pytest.raises(StairwiseError, match="within the first 200 rows"):
        read(tmp_path / "a.csv", "a", "b")
    (tmp_path / "a.csv").write_text("title,x\n" * 199 + "a,b\n1,2\n")
    assert read(tmp_path / "a.csv", "a", "b").lines.tolist() == [201]


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.csv"])
def test_a_binary_file_is_named_as_one(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        (np.save if name == "a.npy" else np.savez)(file, np.zeros(3))
    with pytest.raises(StairwiseError, match=f"{name} is a binary file"):
        read(tmp_path / name, "a")


def test_a_zero_byte_in_a_text_does_not_make_a_file_binary(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"patient,note\np1,well\0\n")
    assert read(tmp_path / "a.csv", "note").cells("note")[0] == "well\0"


def test_utf16_without_a_mark_can_be_named(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\né,2\n", encoding="utf-16-le")
    with pytest.raises(StairwiseError, match="--encoding"):
        read(tmp_path / "a.csv", "a")
    assert read(tmp_path / "a.csv", "a", encoding="utf-16-le").cells("a")[0] == "é"


@pytest.mark.parametrize("suffix", [".dta", pytest.param(".sav", marks=pytest.mark.slow)])
def test_value_labels_give_the_scale_in_the_order_of_their_codes(tmp_path, suffix):
    frame = pd.DataFrame({"id": ["007", "8", "9", "10"], "grade": [3, 1, 2, np.nan], "x": 1.234})
    labels, path = {"grade": {1: "none", 3: "bad"}}, tmp_path / f"a{suffix}"
    if suffix == ".dta":
        frame.to_stata(path, write_index=False, value_labels=labels)
    else:
        pytest.importorskip("pyreadstat").write_sav(frame, str(path), variable_value_labels=labels)
    sheet = read(path, "grade")
    assert sheet.frame.iloc[0].tolist() == ["007", "bad", "1.234"]
    assert sheet.cells("grade").tolist() == ["bad", "none", "2", ""]
    assert sheet.orders == {"grade": ("none", "2", "bad")}
    with pytest.raises(StairwiseError, match="limit of 3 rows"):
        read_sheet(path, ["grade"], SheetOptions(), limit=3)
    path.write_text("id,grade\n1,2\n")
    with pytest.raises(StairwiseError, match=f"a{suffix} cannot be read as"):
        read(path, "grade")
