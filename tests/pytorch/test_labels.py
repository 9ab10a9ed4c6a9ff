"""Soft labels, ranges and ignore_index, as a user passes them."""

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

from stairwise import StairwiseError
from stairwise._ordinal.methods import method_names
from stairwise.torch import OrdinalLoss

RANKS = torch.tensor([[0, 2], [3, -1], [4, 1]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_soft_labels_and_ignore_index_agree_with_cross_entropy(reduction):
    loss = OrdinalLoss(4, "softmax", reduction=reduction, ignore_index=-100)
    logits, soft = torch.randn(2, 3, 4), torch.randn(2, 3, 4).softmax(-1)
    ranks = torch.tensor([[0, -100, 3], [1, 2, -100]])
    assert_close(loss(logits, soft), cross_entropy(logits.mT, soft.mT, reduction=reduction))
    assert_close(loss(logits, ranks), cross_entropy(logits.mT, ranks, reduction=reduction))


def test_a_range_costs_minus_the_log_of_its_probability():
    logits = torch.tensor([0.1, 0.2, 0.3, 0.4]).log().expand(3, 4)
    loss = OrdinalLoss(4, "softmax", reduction="none", ignore_index=9)
    losses = loss(logits, torch.tensor([1, 2, 9]), high=torch.tensor([2, 3, 9]))
    assert_close(losses, -torch.tensor([0.5, 0.7, 1.0]).log())


@pytest.mark.parametrize("method", method_names())
def test_certain_labels_cost_the_same_in_every_form(method):
    loss = OrdinalLoss([5, 3], method, class_weights=[[1, 2, 3, 4, 5], [3, 1, 2]])
    outputs, weights = torch.randn(3, loss.width), {"row_weights": torch.rand(3)}
    soft = [one_hot(y + 1, k + 1)[:, 1:].float() for y, k in zip(RANKS.T, (5, 3), strict=True)]
    expected = loss(outputs, RANKS, **weights)
    assert_close(loss(outputs, RANKS, high=RANKS, **weights), expected)
    assert_close(loss(outputs, soft, **weights), expected)
    assert_close(loss(outputs, torch.cat(soft, 1), **weights), expected)


@pytest.mark.parametrize(
    ("labels", "high", "message"),
    [
        ([2], [1], "runs from 2 to 1"),
        ([-1], [1], "runs from -1 to 1"),
        ([1], [3], "from 0 to 2"),
        ([[0.5, 0.2, 0.1]], None, "add up to 1"),
        ([[1.5, -0.5, 0.0]], None, "add up to 1"),
        ([[0.5, 0.5]], None, "shape of the level probabilities"),
    ],
)
def test_mistakes_are_named(labels, high, message):
    with pytest.raises(StairwiseError, match=message):
        OrdinalLoss(3)(torch.zeros(1, 2), torch.tensor(labels), high=high and torch.tensor(high))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["condor", "corn", "gaussian", "sord", "weighted-kappa"])
def test_ranges_and_soft_labels_compile_as_one_graph(method):
    torch.compiler.reset()
    loss = OrdinalLoss(5, method, class_weights=[1, 2, 3, 4, 5], ignore_index=-100)

    def both(outputs, low, soft):
        return loss(outputs, low, high=low.clamp(min=2)), loss(outputs, soft)

    batch = torch.randn(3, loss.width), RANKS[:, 0], torch.randn(3, 5).softmax(1)
    assert_close(torch.compile(both, fullgraph=True, backend="eager")(*batch), both(*batch))
