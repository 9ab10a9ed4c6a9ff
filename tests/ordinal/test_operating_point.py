import numpy as np
import pytest
from sklearn.metrics import roc_curve

from stairwise._errors import StairwiseError
from stairwise._ordinal.operating_point import OperatingPoint


def sample(seed, rows=200):
    """Probabilities in sixteenths, so that many risks are tied, and some are exactly 0 or 1."""
    rng = np.random.default_rng(seed)
    p = rng.multinomial(16, rng.dirichlet(np.full(4, 0.4), rows)) / 16
    return p, rng.multinomial(1, 0.8 * p + 0.05).argmax(axis=1)


@pytest.mark.parametrize("aim", ["sensitivity", "specificity"])
@pytest.mark.parametrize("value", [0.07, 0.9, 1.0])
def test_the_aim_is_met_at_the_best_point_of_the_roc_curve(aim, value):
    for seed in range(10):
        p, ranks = sample(seed)
        point = OperatingPoint.fit(p, ranks, rank=2, aim=aim, value=value)
        flags, positive = point.flags(p), ranks >= 2
        reached = [flags[positive].mean(), (~flags[~positive]).mean()]
        false_rate, true_rate, _ = roc_curve(
            positive, p[:, 2:].sum(axis=1), drop_intermediate=False
        )
        curve = [true_rate, 1 - false_rate]
        if aim == "specificity":
            reached, curve = reached[::-1], curve[::-1]
        assert reached[0] >= value
        assert reached[1] == pytest.approx(curve[1][curve[0] >= value - 1e-12].max())


def test_missing_labels_are_skipped_and_the_point_survives_saving():
    p, ranks = sample(0)
    options = {"rank": 1, "aim": "sensitivity", "value": 0.8}
    point = OperatingPoint.fit(p[:99], ranks[:99], **options)
    assert OperatingPoint.fit(p, np.where(np.arange(200) < 99, ranks, -1), **options) == point
    assert OperatingPoint.model_validate_json(point.model_dump_json()) == point
    assert point.threshold not in p[:, 1:].sum(axis=1)


def test_pytorch_flags_as_numpy_does():
    import torch

    from stairwise.torch._ops import TORCH

    p, ranks = sample(0)
    for aim in ("sensitivity", "specificity"):
        point = OperatingPoint.fit(p, ranks, rank=2, aim=aim, value=1.0)
        assert (point.flags(torch.tensor(p).float(), TORCH).numpy() == point.flags(p)).all()


@pytest.mark.parametrize(("rank", "side"), [(0, "at or above"), (3, "below"), (-1, "at or above")])
def test_one_class_is_refused(rank, side):
    with pytest.raises(StairwiseError, match=f"is {side} the level 'mild'"):
        OperatingPoint.fit(
            sample(0)[0], np.full(200, rank), rank=2, aim="sensitivity", value=0.9, level="mild"
        )
