import numpy as np
import pytest
import torch

from stairwise._inputs.series.grud import GRUD


def by_the_equations(network, stay):
    """Che et al.'s GRU-D for one stay, a step and a variable at a time, in float64."""
    p = {name: value.detach().double().numpy() for name, value in network.named_parameters()}
    steps, variables = stay.shape
    w_z, w_r, w_h = np.split(p["from_inputs.weight"], 3)
    b_z, b_r, b_h = np.split(p["from_inputs.bias"], 3)
    u_z, u_r = np.split(p["gates_from_state"].T, 2)
    mask = ~np.isnan(stay)
    h, delta, last = np.zeros(network.hidden), np.zeros(variables), np.zeros(variables)
    for t in range(max(np.flatnonzero(mask.any(axis=1)), default=0) + 1):
        x = np.zeros(variables)
        for d in range(variables):
            if t > 0:
                delta[d] = 1 / steps + (0 if mask[t - 1, d] else delta[d])
            gamma = np.exp(
                -max(0, p["input_decay_weight"][d] * delta[d] + p["input_decay_bias"][d])
            )
            if mask[t, d]:
                x[d] = last[d] = stay[t, d]
            else:
                x[d] = gamma * last[d]
        h = h * np.exp(-np.maximum(0, p["hidden_decay.weight"] @ delta + p["hidden_decay.bias"]))
        both = np.concatenate([x, mask[t]])
        z = 1 / (1 + np.exp(-(w_z @ both + u_z @ h + b_z)))
        r = 1 / (1 + np.exp(-(w_r @ both + u_r @ h + b_r)))
        h = (1 - z) * h + z * np.tanh(w_h @ both + p["candidate_from_state"].T @ (r * h) + b_h)
    return h


def stays(steps):
    generator = np.random.default_rng(0)
    values = generator.normal(size=(6, steps, 3))
    values[generator.random(values.shape) < 0.6] = np.nan
    values[0] = np.nan
    values[1, steps // 2 :] = np.nan
    values[2] = 1.0
    return values


@pytest.mark.parametrize("steps", [1, 9])
def test_it_follows_the_equations(steps):
    torch.manual_seed(0)
    network = GRUD(3, 5, dropout=0.3).double().eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    values = stays(steps)
    expected = [by_the_equations(network, stay) for stay in values]
    np.testing.assert_allclose(network(torch.tensor(values)).detach(), expected, atol=1e-12)


def test_every_parameter_learns_from_the_start_despite_missing_values():
    network = GRUD(3, 5, dropout=0.1)
    network(torch.tensor(stays(9)).float()).square().sum().backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert parameter.grad.abs().sum() > 0, name


def test_nothing_depends_on_the_values_being_on_the_host():
    network = GRUD(3, 5, dropout=0.3).to("meta")
    assert network(torch.empty(4, 3, 3, device="meta")).shape == (4, 5)
