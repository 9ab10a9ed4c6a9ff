import pytest
from torch import nn

import stairwise


def small_network():
    return nn.Sequential(nn.Conv2d(1, 4, 3, stride=2), nn.ReLU())


@pytest.mark.parametrize("mode", ["frozen", "finetune"])
def test_a_users_module_is_a_backbone(mode, phantom_sheet, image_options, tmp_path, no_report):
    module = small_network()
    before = module[0].weight.clone()
    options = image_options | {"backbone": {"mine": module}, "mode": mode}
    model = stairwise.fit(phantom_sheet, out=tmp_path, **options)
    assert module[0].weight.equal(before)
    with pytest.raises(stairwise.StairwiseError, match="backbone=YourModule"):
        stairwise.load(tmp_path)
    again = stairwise.load(tmp_path, backbone=small_network())
    assert again.predict(phantom_sheet).equals(model.predict(phantom_sheet))


def test_every_registered_method_runs_in_a_study(table, table_options, tmp_path, no_report):
    study = stairwise.compare(table, methods="all", out=tmp_path, **table_options)
    best = study.table("validation").groupby("method")["value"].max()
    assert set(best.index) == set(stairwise.methods()["method"])
    assert best.min() > 0.7
