import copy
import io

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from stairwise._errors import StairwiseError
from stairwise._ordinal.methods import method_names
from stairwise.torch import OrdinalHead, OrdinalLoss
from stairwise.torch._ops import TORCH

LOGITS, RANKS = torch.linspace(-2, 3, 12).reshape(3, 4), torch.tensor([0, 4, 2])


def test_a_confident_mistake_keeps_its_loss_and_its_gradient():
    logits = torch.full((1, 4), 100.0, requires_grad=True)
    loss = OrdinalLoss(5)(logits, torch.tensor([0]))
    loss.backward()
    assert loss.item() == pytest.approx(400 - np.log(24))
    expected = [sum(1 / k for k in range(first, 5)) for first in range(1, 5)]
    assert logits.grad[0].tolist() == pytest.approx(expected, rel=1e-4)


def test_ranks_may_be_a_column_of_any_integer_type():
    criterion = OrdinalLoss(5)
    for ranks in (RANKS[:, None], RANKS.to(torch.uint8), RANKS.int()):
        assert criterion(LOGITS, ranks) == criterion(LOGITS, RANKS)


@pytest.mark.parametrize(
    ("outputs", "ranks", "message"),
    [
        (LOGITS, RANKS + 1, "hold 5.*from 0 to 4.*subtract 1"),
        (LOGITS, torch.tensor([0, -100, 1]), "hold -100.*-1 for a missing"),
        (torch.zeros(3, 5), RANKS, r"shape \(3, 5\).*last axis of 4"),
        (LOGITS, RANKS[:1], r"shape \(1,\), where \(3,\)"),
        (LOGITS, RANKS[None], r"shape \(1, 3\)"),
        (LOGITS, RANKS.float(), "integers"),
        (LOGITS, [0, 4, 2], "tensor of integers.*not list"),
    ],
)
def test_mistaken_arguments_are_explained(outputs, ranks, message):
    with pytest.raises(StairwiseError, match=message):
        OrdinalLoss(5)(outputs, ranks)


def test_each_target_is_checked_against_its_own_scale():
    criterion = OrdinalLoss([5, 3])
    assert criterion(torch.zeros(1, 6), torch.tensor([[4, 2]])) > 0
    with pytest.raises(StairwiseError, match="target 1 hold 4"):
        criterion(torch.zeros(1, 6), torch.tensor([[2, 4]]))
    with pytest.raises(StairwiseError, match=r"row_weights have the shape \(2,\)"):
        criterion(torch.zeros(1, 6), torch.tensor([[2, 2]]), row_weights=torch.ones(2))


def test_the_check_of_values_can_be_switched_off():
    criterion = OrdinalLoss(5, check_ranks=False)
    assert criterion(LOGITS, torch.tensor([0, -100, 2])) == criterion(LOGITS[::2], RANKS[::2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_levels": 1}, "2 or more"),
        ({"num_levels": 4.0}, "2 or more"),
        ({"num_levels": []}, "2 or more"),
        ({"class_weights": [1] * 4}, "4 values where 5 are needed: one per level"),
        ({"threshold_weights": [1] * 5}, "5 values where 4 are needed: one per threshold"),
        ({"class_weights": [[1] * 5] * 2}, "2 lists for 1 targets"),
        ({"class_weights": [1, 1, -1, 1, 1]}, "not negative"),
        ({"class_weights": "balanced"}, "Give a list of numbers"),
        ({"method": "softmax", "threshold_weights": [1] * 4}, "no term for each threshold"),
        ({"method": "weighted-kappa", "reduction": "none"}, "whole batch"),
        ({"reduction": None}, "'mean', 'sum' or 'none'"),
    ],
)
def test_mistaken_options_are_explained(options, message):
    with pytest.raises(StairwiseError, match=message):
        OrdinalLoss(**{"num_levels": 5, **options})


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_class_weights_and_reductions_are_those_of_cross_entropy(reduction):
    weights, ranks = torch.tensor([1.0, 2, 3, 4]), torch.tensor([3, -1, 1])
    found = OrdinalLoss(4, "softmax", class_weights=weights, reduction=reduction)(LOGITS, ranks)
    expected = cross_entropy(LOGITS, ranks, weights, ignore_index=-1, reduction=reduction)
    torch.testing.assert_close(found, expected)


def test_rows_may_have_several_axes():
    head = OrdinalHead(3, [5, 3], "coral")
    outputs, ranks = head(torch.randn(2, 7, 3)), torch.randint(-1, 3, (2, 7, 2))
    weights = torch.rand(2, 7, 2)
    flat = head.loss(outputs.flatten(0, 1), ranks.flatten(0, 1), row_weights=weights.flatten(0, 1))
    assert head.loss(outputs, ranks, row_weights=weights) == flat
    assert head.predict(outputs).shape == (2, 7, 2)
    assert [p.shape for p in head.probabilities(outputs)] == [(2, 7, 5), (2, 7, 3)]


@pytest.mark.parametrize("method", ["condor", "coral"])
@pytest.mark.parametrize("levels", [2, 5, 100])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_fast_path_equals_the_general_formula_up_to_its_limit(method, levels, weighted):
    torch.manual_seed(0)
    outputs = torch.rand(4, 8, 2 * (levels - 1)) * torch.tensor([4, 79.9, 5, 5]).view(4, 1, 1)
    outputs = (outputs + torch.tensor([-2, -39.95, 34.9, -39.9]).view(4, 1, 1)).flatten(0, 1)
    ranks = torch.randint(-weighted, levels, (32, 2))
    options = {}
    if weighted:
        options = {
            "class_weights": torch.rand(2, levels),
            "threshold_weights": torch.rand(2, levels - 1),
        }
    rows = torch.rand(32) if weighted else None
    criterion = OrdinalLoss([levels] * 2, method, **options)
    single, double = outputs.clone().requires_grad_(), outputs.double().requires_grad_()
    fast = criterion(single, ranks, row_weights=rows)
    assert "KnownGradient" in fast.grad_fn.name()
    general = criterion._layout.loss(TORCH, double, ranks, row_weights=rows, **options)
    (3 * (fast + general)).backward()
    torch.testing.assert_close(fast, general.float())
    torch.testing.assert_close(single.grad, double.grad.float(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("method", ["condor", "coral"])
def test_the_fast_path_keeps_second_derivatives_and_function_transforms(method):
    criterion, logits = OrdinalLoss(5, method), LOGITS.double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: criterion(x, RANKS), logits, torch.tensor(2.0))
    assert torch.autograd.gradcheck(lambda x: criterion(x, RANKS), logits, check_forward_ad=True)
    weights = torch.rand(3).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda w: criterion(logits, RANKS, row_weights=w), weights)
    each = torch.func.vmap(torch.func.grad(criterion))(logits[:, None], RANKS[:, None])
    torch.testing.assert_close(
        each[:, 0] / 3, *torch.autograd.grad(criterion(logits, RANKS), logits)
    )


@pytest.mark.parametrize("method", method_names())
def test_autocast_leaves_the_loss_in_float32(method):
    head, ranks = OrdinalHead(8, [5, 2], method), torch.tensor([[4, 0], [1, 1], [0, -1]])
    with torch.autocast("cpu", torch.bfloat16):
        outputs = head(torch.randn(3, 8))
        loss, probabilities = head.loss(outputs, ranks), head.probabilities(outputs)
    loss.backward()
    torch.testing.assert_close(loss, head.loss(outputs.float(), ranks))
    torch.testing.assert_close(probabilities, head.probabilities(outputs.float()))
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_training_may_follow_inference_mode():
    criterion = OrdinalLoss(4, "sord:alpha=1.25")
    with torch.inference_mode():
        criterion(LOGITS, RANKS // 2)
    criterion(LOGITS.clone().requires_grad_(), RANKS // 2).backward()


def test_a_head_saves_only_its_weights_and_can_be_copied():
    head = OrdinalHead(4, 5, "coral", class_weights=[1, 2, 3, 4, 5])
    assert sorted(head.state_dict()) == ["biases", "linear.weight"]
    torch.save(head, io.BytesIO())
    twin = copy.deepcopy(head)
    assert twin.loss(twin(LOGITS), RANKS) == head.loss(head(LOGITS), RANKS)
    assert "num_levels=5, method='coral'" in repr(head)
