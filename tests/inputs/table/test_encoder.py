import json

import numpy as np
import pandas as pd
import pytest
import torch

from stairwise._errors import Problems, StairwiseError
from stairwise._inputs.table.encoder import TableBackbone
from stairwise._inputs.table.scaling import LIMIT
from stairwise._inputs.table.values import read_features
from stairwise._options import InputOptions, Settings
from stairwise._sheets.sheet import read_sheet

GENERATOR = np.random.default_rng(0)
TRAINING = pd.DataFrame(
    {
        "dose": [np.nan, 1e300, *GENERATOR.normal(50, 10, 58)],
        "flag": [1] + [0] * 59,
        "stage": ["I", "II", "2", "Rare"] + ["I", "II", "2", ""] * 14,
    }
)


def read(frame, kind=InputOptions, **options):
    settings = kind.of(features=list(frame), **options)
    problems = Problems()
    inputs = read_features(read_sheet(frame, [], settings), settings, problems)
    problems.raise_any()
    return inputs


def start(frame=TRAINING, **options):
    return TableBackbone.start("mlp", Settings(), read(frame, Settings, **options))


def batch(backbone, frame):
    return backbone.prepare(read(frame), None).take(np.arange(len(frame)))


def test_wild_and_missing_values_leave_the_rest_well_scaled():
    backbone = start()
    features = backbone(*batch(backbone, TRAINING))
    assert features.shape == (60, backbone.width)
    assert features.abs().max() <= LIMIT + 1e-5
    assert 0.8 < features[2:, 0].std() < 1.2
    assert features[0, 1] > 1 > features[1, 1]


def test_the_config_alone_rebuilds_it():
    backbone = start()
    twin = TableBackbone.restore(json.loads(json.dumps(backbone.config, allow_nan=False)))
    assert torch.equal(twin(*batch(twin, TRAINING)), backbone(*batch(backbone, TRAINING)))


def test_the_config_holds_nothing_of_one_patient():
    frame = TRAINING.assign(name=[f"Roe {row // 10}" for row in range(60)])
    saved = json.dumps(start(frame, group="name").config)
    assert "Roe" not in saved
    assert "Rare" not in saved
    assert not any(f"{dose:.3f}" in saved for dose in frame["dose"][2:])


def test_a_column_keeps_its_type_at_prediction():
    backbone = start()
    new = pd.DataFrame({"Stage": ["2", "2.0", "2", "ii", "IV"], "flag": 0, "dose": None})
    numbers, codes = batch(backbone, new)
    assert numbers[:, 0].isnan().all()
    assert backbone.config["categories"][0]["values"] == ["", "2", "I", "II"]
    assert codes[:, 0].tolist() == [1, 1, 1, 3, -1]
    assert "'stage' in 1 of 5 rows" in backbone.prepare(read(new), None).notes[0]
    with pytest.raises(StairwiseError, match=r"held numbers.*\n.*column 'dose': 'high'"):
        batch(backbone, new.head(1).assign(dose="high"))


def test_a_column_that_never_varied_has_no_say():
    backbone = start(TRAINING.assign(flag=3))
    one, other = (backbone(*batch(backbone, TRAINING.assign(flag=flag))) for flag in (3, 99))
    assert torch.equal(one, other)


def test_refusals_say_what_to_do():
    with pytest.raises(StairwiseError, match="use --text"):
        start(pd.DataFrame({"note": [f"note {row}" for row in range(9)]}))
    with pytest.raises(StairwiseError, match="mlp, linear"):
        TableBackbone.start("resnet18", Settings(), read(TRAINING))


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["dose", "flag", "stage"], ["dose"], ["stage"]])
def test_it_exports_to_onnx(columns, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    backbone = start(TRAINING[columns]).eval()
    tensors = batch(backbone, TRAINING[columns])
    rows = {0: torch.export.Dim.DYNAMIC}
    example = tuple(tensor[:3] for tensor in tensors)
    torch.onnx.export(backbone, example, tmp_path / "t.onnx", dynamic_shapes=(rows, rows))
    session = runtime.InferenceSession(tmp_path / "t.onnx")
    feed = {"numbers": tensors[0].numpy(), "categories": tensors[1].numpy()}
    np.testing.assert_allclose(session.run(None, feed)[0], backbone(*tensors), atol=1e-5)
