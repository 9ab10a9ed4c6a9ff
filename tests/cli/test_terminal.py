import io
import sys

import pytest

from stairwise._cli.main import main


def test_output_redirected_on_windows_keeps_every_sign(table, tmp_path, monkeypatch):
    table["grade"] = table["grade"].map({0: "0", 1: "1", 2: "2", 3: "≥3"})
    table.to_csv(tmp_path / "a.csv", index=False)
    redirected = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", redirected)
    flags = ["--features=a", "--target=grade", "--levels=0,1,2,≥3"]
    with pytest.raises(SystemExit) as stopped:
        main(["check", str(tmp_path / "a.csv"), *flags])
    assert not stopped.value.code
    assert "≥3" in redirected.buffer.getvalue().decode()
