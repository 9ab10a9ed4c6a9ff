"""The manual's examples run, and its reference names all that is public."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import stairwise
from stairwise._inputs.image.input import ImageInput
from stairwise._options import flag
from stairwise._study.options import study_options
from stairwise._study.request import read_request

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(text(p))], ids=lambda p: p.stem)
def test_a_pages_examples_run_in_order(page, tmp_path):
    """Blocks fenced as `python` or `sh` run. `py` and `console` need a user's files."""
    steps = [
        code if language == "python" else f"subprocess.run(['sh', '-ec', {code!r}], check=True)"
        for language, code in BLOCK.findall(text(page))
    ]
    (tmp_path / "page.py").write_text("\n".join(["import subprocess", *steps]), encoding="utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_the_reference_names_every_option_and_public_name():
    commands, api = text("docs/reference/commands.md"), text("docs/reference/api.md")
    assert [each.name for each in study_options() if f"`{flag(each.name)}" not in commands] == []
    assert [name for name in stairwise.__all__ if f"`{name}" not in api] == []
    assert all(callable(getattr(stairwise, name)) for name in stairwise.__all__)


def test_the_settings_file_of_the_reference_is_valid(tmp_path):
    example = re.search(r"```toml\n(.*?)```", text("docs/reference/files.md"), re.DOTALL)[1]
    (tmp_path / "s.toml").write_text(example)
    assert len(read_request(None, None, tmp_path / "s.toml", {}).methods) == 8


@pytest.mark.slow
def test_the_papers_settings_file_gives_its_ten_rows(phantom_sheet, tiny_backbone, tmp_path):
    config = ROOT / "examples" / "framework-paper.toml"
    options = read_request(phantom_sheet, None, config, {}).options
    assert options.training.lr == {"resnet50": 5e-4, "google/vit-base-patch16-224": 5e-5}
    for name in ("rotation", "aspect", "crop", "brightness", "noise", "size"):
        assert getattr(options.input, name) == pytest.approx(getattr(ImageInput(), name))
    # The paper's own backbones are trained in the backbones' tests.
    small = {"backbone": tiny_backbone, "lr": 5e-4, "epochs": 1, "size": 32, "resamples": 100}
    results = stairwise.compare(phantom_sheet, config=config, out=tmp_path, **small).results
    rows = results[results["decoder"].isin(["argmax", "l1", "dot"])]
    assert len(rows[["method", "decoder"]].drop_duplicates()) == 10
    assert results["target"].nunique() == 7 + 1


@pytest.mark.slow
def test_the_solar_cell_example_learns(tmp_path):
    pytest.importorskip("elpv_dataset")
    script = ROOT / "examples" / "solar_cells.py"
    subprocess.run([sys.executable, script, "--size=64", f"--out={tmp_path}"], check=True)
    best = pd.read_csv(tmp_path / "results.csv").query(
        "recommended and metric == 'kappa-quadratic'"
    )
    assert best["low"].min() > 0.5


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    pytest.importorskip("build")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", f"--outdir={tmp_path}", ROOT], check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = set(wheel.namelist())
    source = [p for p in (ROOT / "src").rglob("*.*") if p.is_file() and p.suffix != ".pyc"]
    assert {path.relative_to(ROOT / "src").as_posix() for path in source} <= packed
