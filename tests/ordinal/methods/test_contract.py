"""What every registered method must hold to, in NumPy and in PyTorch."""

import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from stairwise._ordinal.methods import Layout, expand_methods, get_method
from stairwise._ordinal.methods.base import ThresholdMethod
from stairwise._ordinal.ops import NUMPY
from stairwise.torch import OrdinalHead, OrdinalLoss
from stairwise.torch._ops import TORCH

reference = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("reference.py"))))
METHODS = expand_methods(["all", *reference.VARIANTS])
every_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: method.spec)
MIXED = (5, 5, 2, 4)


def expected_loss(method, outputs, ranks, num_levels, **weights):
    """The loop's loss. A method that has no loop yet is held to its own formula in float64."""
    if method.name in reference.COVERED:
        return reference.loss(method, outputs, ranks, num_levels, **weights)
    return Layout(method, num_levels).loss(NUMPY, outputs.astype(float), ranks, **weights)


@every_method
def test_weighted_loss_of_many_targets_equals_the_loop(method):
    outputs, ranks = reference.sample(method, MIXED, rows=6, scale=2)
    random = np.random.default_rng(1)
    options = {"class_weights": [random.uniform(0.5, 2, count).tolist() for count in MIXED]}
    if isinstance(method, ThresholdMethod):
        options["threshold_weights"] = [random.uniform(0.5, 2, k - 1).tolist() for k in MIXED]
    rows = random.uniform(0.5, 2, 6)
    expected = expected_loss(method, outputs, ranks, MIXED, row_weights=rows, **options)

    layout = Layout(method, MIXED)
    found = layout.loss(NUMPY, outputs.astype(float), ranks, row_weights=rows, **options)
    assert found == pytest.approx(expected, rel=1e-7)
    criterion = OrdinalLoss(MIXED, method, **options)
    found = criterion(torch.tensor(outputs), torch.tensor(ranks), row_weights=torch.tensor(rows))
    assert found.item() == pytest.approx(expected, rel=1e-5, abs=1e-6)


@every_method
@pytest.mark.parametrize(("levels", "rows"), [(2, 5), (5, 1), (5, 5), (100, 1)])
def test_loss_is_exact_at_extreme_logits_in_any_precision(method, levels, rows):
    criterion = OrdinalLoss(levels, method)
    for scale, dtype in [
        (1, torch.float32),
        (30, torch.float32),
        (1e4, torch.float32),
        (1e4, torch.float16),
        (30, torch.bfloat16),
    ]:
        values, ranks = reference.sample(method, (levels,), rows=rows, scale=scale, seed=levels)
        outputs = torch.tensor(values).clamp(-1e4, 1e4).to(dtype)
        expected = expected_loss(method, outputs.float().numpy(), ranks, (levels,))
        found = criterion(outputs, torch.tensor(ranks))
        assert found.dtype == torch.float32
        assert found.item() == pytest.approx(expected, rel=1e-4, abs=1e-5), (scale, dtype)

        single, double = (
            outputs.to(wide, copy=True).requires_grad_() for wide in (torch.float, torch.double)
        )
        for leaf in (single, double):
            criterion(leaf, torch.tensor(ranks)).backward()
        assert single.grad.isfinite().all()
        # At 10,000, neighbouring float32 logits are 0.001 apart.
        slack = 5e-3 * double.grad.abs().max().item() + 1e-5
        torch.testing.assert_close(single.grad.double(), double.grad, rtol=0, atol=slack)


@every_method
def test_gradient_matches_finite_differences(method):
    values, ranks = reference.sample(method, (4,), rows=3, scale=2)
    criterion = OrdinalLoss(4, method)
    outputs = torch.tensor(values).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: criterion(x, torch.tensor(ranks)), outputs)


@every_method
@pytest.mark.parametrize("levels", [2, 5, 100])
def test_probabilities_sum_to_one_and_exceedance_never_rises(method, levels):
    for scale in (0, 1, 30, 1e4):
        outputs = scale * np.random.default_rng(0).normal(size=(2, 8, method.width(levels)))
        outputs = outputs.astype(np.float32)
        for ops, array in [(NUMPY, outputs.astype(float)), (TORCH, torch.tensor(outputs))]:
            assert np.isfinite(np.asarray(method.log_probabilities(ops, array, levels))).all()
            p = np.asarray(method.probabilities(ops, array, levels))
            above = np.asarray(method.exceedance(ops, array, levels))
            np.testing.assert_allclose(p.sum(-1), 1, atol=2e-5)
            np.testing.assert_allclose(above, 1 - p.cumsum(-1)[..., :-1], atol=2e-5)
            assert (np.diff(above) <= 0).all()


@every_method
def test_probabilities_equal_the_loop_and_decoders_agree_across_frameworks(method):
    for scale in (1, 8):
        outputs = scale * np.random.default_rng(0).normal(size=(6, method.width(5)))
        found = method.probabilities(NUMPY, outputs, 5)
        if method.name in reference.COVERED:
            expected = [reference.probabilities(method, row, 5) for row in outputs]
            np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-6, atol=1e-300)
        single = torch.tensor(outputs).float()
        np.testing.assert_allclose(method.probabilities(TORCH, single, 5), found, atol=2e-5)
        for decoder in (*method.paper_decoders, "median", "mode", "mean"):
            ranks = method.decode(NUMPY, outputs, 5, decoder)
            assert ranks.dtype.kind == "i"
            assert method.decode(TORCH, single, 5, decoder).tolist() == ranks.tolist()


@every_method
def test_missing_labels_have_no_loss_and_no_gradient(method):
    criterion = OrdinalLoss(4, method)
    values, _ = reference.sample(method, (4,), rows=3, scale=2)
    outputs = torch.tensor(values, requires_grad=True)
    loss = criterion(outputs, torch.tensor([-1, -1, -1]))
    assert loss.item() == 0
    assert not torch.autograd.grad(loss, outputs)[0].any()

    loss = criterion(outputs, torch.tensor([3, -1, 1]))
    assert loss.item() == pytest.approx(criterion(outputs[::2], torch.tensor([3, 1])).item(), 1e-5)
    assert not torch.autograd.grad(loss, outputs)[0][1].any()
    assert criterion(outputs[:0], torch.zeros(0, dtype=torch.long)).item() == 0


@every_method
def test_a_leading_axis_holds_independent_heads(method):
    layout = Layout(method, MIXED)
    random = np.random.default_rng(0)
    projected = random.normal(size=(3, 6, layout.linear_width))
    parameters = {
        name: values + 0.1 * random.normal(size=(3, 1, len(values)))
        for name, values in layout.parameters().items()
    }
    ranks = random.integers(-1, MIXED, size=(3, 6, 4))
    outputs = layout.outputs(NUMPY, projected, parameters)
    assert [own.shape[-1] for own in layout.split(outputs)] == list(map(method.width, MIXED))
    for head, found in enumerate(layout.loss(NUMPY, outputs, ranks)):
        own = {name: values[head, 0] for name, values in parameters.items()}
        alone = layout.loss(NUMPY, layout.outputs(NUMPY, projected[head], own), ranks[head])
        assert found == pytest.approx(alone)


@every_method
def test_a_head_learns_an_ordered_task(method):
    torch.manual_seed(0)
    ranks = torch.arange(4).repeat(8)
    features = torch.eye(4)[ranks]
    head = OrdinalHead(4, 4, method)
    optimizer = torch.optim.Adam(head.parameters(), lr=0.2, betas=(0.8, 0.9))
    for _ in range(40):
        optimizer.zero_grad()
        head.loss(head(features), ranks).backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.95
    # Some methods give up a level or two by design, as cdw-ce does at the ends.
    assert (head.predict(head(features)) - ranks).abs().sum() <= len(ranks) / 2


@every_method
def test_a_method_is_a_value(method):
    assert pickle.loads(pickle.dumps(method)) == method == get_method(method.spec)
    assert len({method, get_method(method.spec)}) == 1
    assert method.summary.endswith(".")
    method.check_decoder(method.default_decoder)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(arrays(np.float32, (6, 4), elements=st.floats(-1e4, 1e4, width=32)))
def test_condor_is_rank_consistent_for_any_weights(weights):
    head = OrdinalHead(3, 7, "condor")
    weights = torch.tensor(weights)
    head.load_state_dict({"linear.weight": weights[:, :3], "linear.bias": weights[:, 3]})
    features = torch.randn(32, 3, generator=torch.Generator().manual_seed(0))
    outputs = head(features * torch.logspace(-5, 1, 32)[:, None]).detach()
    above = head.exceedance(outputs)
    assert (above.diff() <= 0).all()
    # The product of the conditionals needs no repair to be monotone: it is what comes out.
    torch.testing.assert_close(above, outputs.sigmoid().cumprod(1), atol=1e-5, rtol=0)
