"""Parity with the packages that users come from, and the promise of the migration page."""

import runpy
from pathlib import Path

import condor_pytorch as condor
import numpy as np
import pytest
import torch
from coral_pytorch.dataset import corn_label_from_logits, levels_from_labelbatch, proba_to_label
from coral_pytorch.layers import CoralLayer
from coral_pytorch.losses import coral_loss, corn_loss
from dlordinal import losses, output_layers, soft_labelling
from torch import nn
from torch.testing import assert_close

from stairwise._ordinal.methods import get_method
from stairwise.torch import OrdinalHead, OrdinalLoss

K = 5
RANKS = torch.arange(32) % K
LEVELS = levels_from_labelbatch(RANKS, K)
IMPORTANCE = torch.tensor([0.5, 1.0, 2.0, 1.5])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_loss(criterion, peer):
    logits = torch.randn(len(RANKS), criterion.width, requires_grad=True)
    ours, theirs = criterion(logits, RANKS), peer(logits).float()
    assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    gradients = [torch.autograd.grad(loss.sum(), logits) for loss in (ours, theirs)]
    assert_close(*gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("reduction", ["mean", "sum", None])
@pytest.mark.parametrize(
    ("method", "peer", "weights"),
    [
        ("condor", condor.CondorOrdinalCrossEntropy, ()),
        ("condor", condor.CondorOrdinalCrossEntropy, (IMPORTANCE,)),
        ("condor-nll", condor.condor_negloglikeloss, ()),
        ("coral", coral_loss, ()),
        ("coral", coral_loss, (IMPORTANCE,)),
    ],
)
def test_losses_of_condor_pytorch_and_coral_pytorch(method, peer, weights, reduction):
    criterion = OrdinalLoss(
        K, method, threshold_weights=weights[0] if weights else None, reduction=reduction or "none"
    )
    assert_same_loss(criterion, lambda z: peer(z, LEVELS, *weights, reduction=reduction))


@pytest.mark.parametrize(
    ("spec", "peer"),
    [
        ("corn", lambda z: corn_loss(z, RANKS, K)),
        ("sord:alpha=2", lambda z: losses.SORDLoss(2.0, K, RANKS)(z, RANKS)),
        ("beta", lambda z: losses.BetaLoss(nn.CrossEntropyLoss(), K)(z, RANKS)),
        ("beta:eta=0.7", lambda z: losses.BetaLoss(nn.CrossEntropyLoss(), K, eta=0.7)(z, RANKS)),
        ("triangular", lambda z: losses.TriangularLoss(nn.CrossEntropyLoss(), K)(z, RANKS)),
        ("squared-emd", lambda z: losses.EMDLoss(K)(z, RANKS)),
        ("weighted-kappa", lambda z: losses.WKLoss(K)(z.softmax(1), RANKS).log()),
        ("cdw-ce:power=2", lambda z: losses.CDWCELoss(K, alpha=2)(z, RANKS)),
        ("cdw-ce:power=2:margin=0.1", lambda z: losses.CDWCELoss(K, 2, margin=0.1)(z, RANKS)),
    ],
)
def test_losses_of_corn_and_dlordinal(spec, peer):
    assert_same_loss(OrdinalLoss(K, spec), peer)


@pytest.mark.parametrize("levels", [3, 4, 5, 6])
def test_soft_labels_of_dlordinal(levels):
    beta = soft_labelling.get_beta_soft_labels(levels)
    np.testing.assert_allclose(get_method("beta").table(levels), beta, atol=1e-7)
    triangular = soft_labelling.get_triangular_soft_labels(levels, 0.1)
    found = get_method("triangular:alpha=0.1").table(levels)
    np.testing.assert_allclose(found, triangular, atol=1e-7)


@pytest.mark.parametrize("name", ["binomial", "poisson"])
def test_unimodal_layers_of_dlordinal(name):
    peer = getattr(output_layers, f"{name.title()}Layer")(in_features=3, num_classes=K)
    head, features = OrdinalHead(3, K, name), torch.randn(8, 3)
    head.linear = next(layer for layer in peer.modules() if isinstance(layer, nn.Linear))
    assert_close(head.probabilities(head(features)), peer(features))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_cumulative_links_of_dlordinal(link):
    peer, head = output_layers.CLM(K, link), OrdinalHead(3, K, "cumulative-link", link=link)
    peer.thresholds_b_.data, peer.thresholds_a_.data = head.first_threshold, head.root_gaps
    features = torch.randn(8, 3)
    assert_close(head.probabilities(head(features)), peer(head.linear(features)))


def trained(last, loss):
    """A small network after some steps with a peer's loss, and its features."""
    features = torch.randn(len(RANKS), 3) + RANKS[:, None] - 2
    network = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), last)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.05)
    for _ in range(40):
        optimizer.zero_grad()
        loss(network(features)).backward()
        optimizer.step()
    return network, features


@pytest.mark.parametrize(
    ("method", "loss", "decode"),
    [
        ("condor", lambda z: condor.CondorOrdinalCrossEntropy(z, LEVELS), condor.logits_to_label),
        ("corn", lambda z: corn_loss(z, RANKS, K), corn_label_from_logits),
    ],
)
def test_a_network_trained_with_conditional_logits_keeps_its_predictions(method, loss, decode):
    network, features = trained(nn.Linear(8, K - 1), loss)
    before = network(features)
    head = OrdinalHead(8, K, method)
    head.linear.load_state_dict(network[-1].state_dict())
    network[-1] = head
    assert torch.equal(network(features), before)
    assert len(decode(before).unique()) > 2
    assert torch.equal(head.predict(before), decode(before))
    p = head.probabilities(before)
    assert_close(p, condor.ordinal_softmax(before))
    errors = (head.predict(before) - RANKS).abs().float()
    assert_close(errors.mean(), condor.mean_absolute_error(before, LEVELS))
    assert_close((errors <= 1).float().mean(), condor.ordinal_accuracy(before, LEVELS, tolerance=1))
    distances = (torch.arange(K) - RANKS[:, None]).abs()
    assert_close((p * distances).sum(1).mean(), condor.earth_movers_distance(before, LEVELS))


def test_a_network_trained_with_coral_keeps_its_predictions():
    network, features = trained(CoralLayer(8, K), lambda z: coral_loss(z, LEVELS))
    before, old = network(features), network[-1]
    network[-1] = head = OrdinalHead(8, K, "coral")
    head.load_state_dict({"linear.weight": old.coral_weights.weight, "biases": old.coral_bias})
    assert torch.equal(network(features), before)
    assert torch.equal(head.predict(before), proba_to_label(before.sigmoid()))


@pytest.mark.slow
def test_the_benchmark_runs(capsys):
    script = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "losses.py"))
    script["main"](["--seconds", "0.01", "--levels", "5", "--batches", "8"])
    assert capsys.readouterr().out.count("| condor |") == 2
