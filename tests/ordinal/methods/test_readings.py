"""The loss of ranges, of several readings and of soft labels, against slow loops."""

import runpy
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from stairwise._ordinal.methods import Layout, Method, get_method
from stairwise._ordinal.methods.base import ThresholdMethod
from stairwise._ordinal.methods.readings import soft_readings
from stairwise._ordinal.ops import NUMPY
from stairwise.torch._ops import TORCH

reference = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("reference.py"))))
mp = reference.mp

LEVELS = (5, 5, 2)
CLASS_WEIGHTS = [[1, 2, 0.5, 3, 1], [2, 1, 1, 0.25, 4], [1, 3]]
every_method = pytest.mark.parametrize("name", [*reference.COVERED, "cdw-ce:power=2:margin=0.03"])


def distance(k, low, high):
    return max(low - k, k - high, 0)


def range_loss(method, outputs, low, high, levels):
    inside = range(low, high + 1)
    if method.name in reference.ENCODINGS:
        columns = np.array([reference.target_vector(method, y, levels) for y in inside], float).T
        return np.mean(
            [distance(z, min(c), max(c)) ** 2 for z, c in zip(outputs, columns, strict=True)]
        )
    p = reference.probabilities(method, outputs, levels)
    match method.name:
        case "condor" | "coral" | "or-cnn" | "squared-emd":
            decided = [k < low or k >= high for k in range(levels - 1)]
            return reference.row_loss(method, outputs, low, levels, decided)
        case "sord" | "beta" | "triangular":
            losses = [reference.row_loss(method, outputs, y, levels) for y in inside]
            return -mp.log(mp.fsum(mp.exp(-loss) for loss in losses))
        case "cdw-ce":
            rest = [mp.fsum(p[:k] + p[k + 1 :]) + method.margin for k in range(levels)]
            costs = [distance(k, low, high) ** method.power for k in range(levels)]
            return -mp.fdot(costs, [mp.log(min(1, value)) for value in rest])
    return -mp.log(mp.fsum(p[low : high + 1]))


def kappa_loss(method, rows, levels):
    total = sum(weight for *_, weight in rows)
    given = [np.exp(z - z.max()) / np.exp(z - z.max()).sum() for z, *_ in rows]
    costs = [
        np.array([(distance(k, low, high) / (levels - 1)) ** method.power for k in range(levels)])
        for _, low, high, _ in rows
    ]
    shares = [weight / total for *_, weight in rows]
    pairs = range(len(rows))
    observed = sum(shares[i] * costs[i] @ given[i] for i in pairs)
    by_chance = sum(shares[i] * shares[j] * costs[i] @ given[j] for i in pairs for j in pairs)
    return np.log((observed + 1e-7) / (by_chance + 1e-7))


def slow_loss(method, outputs, readings, row_weights):
    total = divisor = 0
    stops = accumulate(map(method.width, LEVELS))
    for target, (levels, stop) in enumerate(zip(LEVELS, stops, strict=True)):
        rows = []
        for own, label, row_weight in zip(outputs, readings[:, target], row_weights, strict=True):
            made = [(low, high) for low, high in label.tolist() if low != -1]
            for low, high in made:
                weight = row_weight * np.mean(CLASS_WEIGHTS[target][low : high + 1]) / len(made)
                rows.append((own[stop - method.width(levels) : stop], low, high, weight))
        for own, low, high, weight in rows:
            if method.name == "weighted-kappa":
                total += weight * kappa_loss(method, rows, levels)
            else:
                total += weight * range_loss(method, own, low, high, levels)
            divisor += weight * (min(low + 1, levels - 1) if method.name == "corn" else 1)
    return float(total / divisor)


def sample(method, scale, seed=0):
    """Outputs of five cases, and three readings of each, of which some are skipped."""
    outputs, _ = reference.sample(method, LEVELS, rows=5, scale=scale, seed=seed)
    random = np.random.default_rng(seed)
    readings = np.sort(np.stack([random.integers(k, size=(5, 3, 2)) for k in LEVELS], 1))
    readings[0, 0] = [[0, 4], [4, 4], [3, 4]]
    readings[1, 0] = readings[2, :, 1] = readings[3, 1, :2] = -1
    return outputs.astype(float), readings


@every_method
@pytest.mark.parametrize("scale", [1, 60])
def test_stacked_readings_match_the_slow_loop(name, scale):
    layout = Layout(get_method(name), LEVELS)
    copies = [sample(layout.method, scale, seed) for seed in (0, 1)]
    outputs, readings = map(np.stack, zip(*copies, strict=True))
    rows = np.random.default_rng(0).uniform(0.5, 2, (2, 5))
    expected = [
        slow_loss(layout.method, *copy, row) for copy, row in zip(copies, rows, strict=True)
    ]
    weights = {"class_weights": CLASS_WEIGHTS, "row_weights": rows}
    assert layout.loss(NUMPY, outputs, readings, **weights) == pytest.approx(expected, rel=1e-7)

    tensor = torch.tensor(outputs, dtype=torch.float32, requires_grad=True)
    losses = layout.loss(TORCH, tensor, torch.tensor(readings), **weights)
    losses.sum().backward()
    assert losses.tolist() == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert tensor.grad.isfinite().all()
    assert not layout.split(tensor.grad)[0][:, 1].any(), "Nobody read this label."


@every_method
def test_gradient_matches_finite_differences(name):
    layout = Layout(get_method(name), LEVELS)
    outputs, readings = map(torch.tensor, sample(layout.method, 1))
    outputs.requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: layout.loss(TORCH, x, readings), outputs, fast_mode=True
    )


@every_method
@pytest.mark.parametrize("scale", [1, 60])
def test_a_range_of_one_level_is_exactly_that_rank(name, scale):
    layout = Layout(get_method(name), LEVELS)
    outputs, ranks = reference.sample(layout.method, LEVELS, rows=20, scale=scale)
    readings = np.stack([ranks, ranks], -1)[:, :, None]
    weights = {"class_weights": CLASS_WEIGHTS}
    if isinstance(layout.method, ThresholdMethod):
        weights["threshold_weights"] = [row[1:] for row in CLASS_WEIGHTS]
    for ops, convert in [(NUMPY, np.asarray), (TORCH, torch.tensor)]:
        plain = layout.contributions(ops, convert(outputs), convert(ranks), **weights)
        ranged = layout.contributions(ops, convert(outputs), convert(readings), **weights)
        assert plain.tolist() == ranged.tolist()


@pytest.mark.parametrize("name", sorted(set(reference.COVERED) - {"weighted-kappa"}))
def test_a_soft_label_costs_the_expected_loss(name):
    layout = Layout(get_method(name), LEVELS)
    outputs, _ = sample(layout.method, 1)
    soft = [np.random.default_rng(k).dirichlet(np.ones(k), size=5) for k in LEVELS]
    soft[0][0], soft[2][1] = [0, 0.5, 0.5, 0, 0], 0
    readings, shares = soft_readings(NUMPY, np.concatenate(soft, 1), LEVELS)
    losses = layout.losses(NUMPY, outputs, readings, reading_weights=shares)
    for target, (part, levels) in enumerate(zip(layout.split(outputs), LEVELS, strict=True)):
        per_level = [
            [float(reference.row_loss(layout.method, row, y, levels)) for y in range(levels)]
            for row in part
        ]
        assert losses[:, target] == pytest.approx((soft[target] * per_level).sum(1))


def test_a_method_with_its_own_loss_takes_ranges():
    class Doubled(Method):
        name = "doubled"

        def log_probabilities(self, ops, outputs, num_levels):
            return ops.log_softmax(outputs)

        def losses(self, ops, outputs, ranks, num_levels):
            return -2 * ops.pick(ops.log_softmax(outputs), ranks)

    outputs, readings = np.log([[0.1, 0.3, 0.6]]), np.array([[[[1, 2]]]])
    loss = Layout(Doubled(), (3,)).loss(NUMPY, outputs, readings)
    assert loss == pytest.approx(-np.log(0.3**2 + 0.6**2))
