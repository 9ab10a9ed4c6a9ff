"""The scripts that repeat the CONDOR paper still run, and score as the paper defines."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from stairwise.torch import OrdinalHead

SCRIPTS = Path(__file__).resolve().parents[1] / "examples" / "condor"


def test_the_scores_of_a_worked_example():
    head = OrdinalHead(3, 3, "softmax")
    head.linear.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    protocol = runpy.run_path(str(SCRIPTS / "protocol.py"))
    device = protocol["DEVICE"]
    inputs = torch.tensor([[0.4, 0.25, 0.35]], device=device).log()
    model = torch.nn.Sequential(head).to(device)
    scores = protocol["score"](model, inputs, torch.tensor([0], device=device))
    expected = {"bce": -np.log(0.4 * 0.65), "mae": 1, "emd": 0.25 + 0.7, "accuracy": 0}
    assert scores == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["quadrants", "mnist", "icu"])
def test_a_script_runs_on_synthetic_data(name, tmp_path, monkeypatch, capsys):
    images, digits = np.zeros((24, 28, 28), np.uint8), np.arange(24) % 10
    np.savez(tmp_path / "mnist.npz", x_train=images, y_train=digits, x_test=images, y_test=digits)
    outcomes = ["home within 14 days", "long stay", "died"] * 40
    stays = pd.DataFrame({"stay": range(120), "age": 60, "gender": "f", "icu_type": "medical"})
    stays.assign(outcome=outcomes).to_csv(tmp_path / "labels.csv", index=False)
    events = stays[["stay"]].assign(hours=2, variable="HR", value=stays["stay"] % 3)
    events.to_csv(tmp_path / "events.csv.gz", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(SCRIPTS)
    data = [] if name == "quadrants" else ["."]
    monkeypatch.setattr("sys.argv", [name, *data, "--epochs", "1", "--seeds", "1"])
    runpy.run_path(str(SCRIPTS / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("condor", "coral", "softmax", "bce", "emd"))
