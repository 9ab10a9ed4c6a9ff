"""The examples for a plain loop, Lightning, Hugging Face's Trainer and Keras run, and learn."""

import os
import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples" / "own_network"
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("package", ["pytorch", "lightning", "keras"])
def test_an_example_learns(package, tmp_path):
    if package != "pytorch" and find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    done = subprocess.run(
        [sys.executable, EXAMPLES / f"with_{package}.py"],
        cwd=tmp_path,
        env=os.environ | {"KERAS_BACKEND": "torch", "KERAS_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"quadratic kappa (\S+)", done.stdout)[1]) > 0.65


def test_the_trainers_saved_model_gives_level_probabilities_in_a_pipeline(tmp_path, monkeypatch):
    pytest.importorskip("accelerate")
    pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(EXAMPLES / "with_trainer.py"))
    assert example["kappa"] > 0.9

    model = example["model"].cpu().eval()
    inputs = example["tokenizer"]("slight narrowing", return_tensors="pt")
    trained = dict(
        zip(example["LEVELS"], model(**inputs).logits[0].softmax(0).tolist(), strict=True)
    )
    (answer,) = example["classify"](["slight narrowing"])
    assert {each["label"]: each["score"] for each in answer} == pytest.approx(trained, abs=1e-5)
    assert trained["mild"] > 0.5
