import itertools

import numpy as np
import pytest

from stairwise._inputs.explanation import ablation_effects, shapley_values


def exact_shapley(game, parts):
    """Average each part's gain over every order of the parts."""
    shares, orders = np.zeros(parts), list(itertools.permutations(range(parts)))
    for order in orders:
        kept = np.zeros(parts, bool)
        for part in order:
            before = game(kept)
            kept[part] = True
            shares[part] += (game(kept) - before) / len(orders)
    return shares


@pytest.mark.parametrize(
    ("cases", "targets", "parts"), [(1, 1, 1), (1, 2, 3), (3, 1, 4), (3, 2, 4)]
)
def test_shapley_values_are_exact_for_few_parts(cases, targets, parts):
    payoffs = np.random.default_rng(0).normal(size=(cases, 2**parts, targets))
    bits = 2 ** np.arange(parts)
    shares = shapley_values(
        lambda kept: payoffs[np.arange(len(kept)) % cases, kept @ bits], cases, parts
    )
    for case, target in np.ndindex(cases, targets):
        own = payoffs[case, :, target]
        expected = exact_shapley(lambda kept, own=own: own[kept @ bits], parts)
        np.testing.assert_allclose(shares[case, target], expected, atol=1e-5)


def test_sampled_shapley_values_are_exact_for_interactions_of_two():
    pairs = np.random.default_rng(1).normal(size=(30, 30))
    shares = shapley_values(lambda kept: ((kept @ pairs) * kept).sum(1, keepdims=True), 1, 30)
    np.testing.assert_allclose(shares[0, 0], (pairs + pairs.T).sum(1) / 2, atol=1e-4)


@pytest.mark.parametrize(("parts", "targets"), list(itertools.product([0, 1, 5], [1, 3])))
def test_ablation_finds_the_terms_of_a_sum(parts, targets):
    terms = np.random.default_rng(2).normal(size=(targets, parts))
    effects = ablation_effects(lambda kept: kept @ terms.T, parts)
    assert effects.shape == terms.shape
    np.testing.assert_allclose(effects, terms, atol=1e-5)
