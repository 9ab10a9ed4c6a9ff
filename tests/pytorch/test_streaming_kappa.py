import math

import pytest
import torch
from sklearn.metrics import cohen_kappa_score

from stairwise._errors import StairwiseError
from stairwise.torch import StreamingKappa


@pytest.mark.parametrize("weights", [None, "linear", "quadratic"])
def test_batches_add_up_to_the_kappa_of_all_rows(weights):
    torch.manual_seed(0)
    ranks = torch.stack([torch.randint(-1, count, (90,)) for count in (5, 3)], 1)
    predicted = (ranks + torch.randint(-1, 1, ranks.shape)).clamp(min=0)
    kappa = StreamingKappa([5, 3], weights=weights)
    with torch.inference_mode():
        kappa.update(predicted[:40], ranks[:40])
    kappa.update(predicted[40:], ranks[40:])
    expected = [
        cohen_kappa_score(y[y >= 0], given[y >= 0], labels=range(count), weights=weights)
        for y, given, count in zip(ranks.T, predicted.T, (5, 3), strict=True)
    ]
    assert kappa.per_target() == pytest.approx(expected)
    assert kappa.compute() == pytest.approx(sum(expected) / 2)


def test_kappa_is_undefined_without_rows_or_with_one_level():
    kappa = StreamingKappa(3)
    kappa.update(torch.tensor([0, 2]), torch.tensor([[0], [2]]))
    assert kappa.compute() == 1
    kappa.reset()
    assert math.isnan(kappa.compute())
    kappa.update(torch.tensor([1, 1]), torch.tensor([1, 1]))
    assert math.isnan(kappa.compute())


def test_mistakes_are_explained():
    kappa = StreamingKappa(3)
    with pytest.raises(StairwiseError, match=r"head\.predict"):
        kappa.update(torch.zeros(2, 2), torch.tensor([0, 1]))
    with pytest.raises(StairwiseError, match="shape"):
        kappa.update(torch.tensor([0, 1]), torch.tensor([0]))
    kappa.update(torch.tensor([0, 1]), torch.tensor([1, 3]))
    with pytest.raises(StairwiseError, match="subtract 1"):
        kappa.compute()
