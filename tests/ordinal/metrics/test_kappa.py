import json
import math

import numpy as np
import pandas as pd
import pytest

from stairwise._errors import StairwiseError
from stairwise._ordinal.metrics import kappa


def labels(table):
    counts, levels = np.array(table["counts"]), np.array(table["levels"])
    return (levels[index.ravel().repeat(counts.ravel())] for index in np.indices(counts.shape))


def test_matches_every_published_and_computed_kappa(data):
    tables = json.loads((data / "kappa-tables" / "tables.json").read_text())["tables"]
    checked = 0
    for table in tables:
        first, second = labels(table)
        for figure in [*table.get("published", []), *table["computed"]]:
            weights = figure["weights"]
            if isinstance(weights, dict):
                (weights,) = weights.values()
            elif weights == "unweighted":
                weights = None
            value = kappa(first, second, levels=table["levels"], weights=weights)
            tolerance = 0.5 * 10 ** -figure.get("decimals", 6)
            assert value == pytest.approx(figure["kappa"], abs=tolerance), table["name"]
            checked += 1
    assert checked == 42


@pytest.mark.parametrize("levels", [None, range(5), "0,1,2,3,4", np.arange(5.0)])
def test_gaps_in_the_scale_are_kept(levels):
    value = kappa([0, 1, 4, 4], [0, 4, 4, 1], levels=levels, weights="quadratic")
    assert value == pytest.approx(0.29, abs=0.005)


def test_the_scale_spans_both_raters():
    assert kappa([1, 2, 2], [0, 2, 3]) == kappa([1, 2, 2], [0, 2, 3], levels=range(4))


def test_words_follow_the_scale_and_never_the_alphabet():
    levels = ["None", "mild", "moderate", "severe", "critical"]
    truth, given = np.random.default_rng(0).integers(5, size=(2, 60))
    words = np.array(levels)
    wanted = kappa(truth, given, weights="quadratic")
    assert kappa(words[truth], words[given], levels=levels, weights="quadratic") == wanted
    ordered = pd.Series(pd.Categorical(words[truth], levels, ordered=True))
    assert kappa(ordered, words[given], weights="quadratic") == wanted
    with pytest.raises(StairwiseError, match="order is unknown"):
        kappa(words[truth], words[given])


@pytest.mark.parametrize("levels", [None, range(5)])
def test_one_level_from_both_raters_is_undefined(levels):
    with pytest.warns(RuntimeWarning, match="undefined"):
        assert math.isnan(kappa([2, 2], [2, 2], levels=levels))


def test_a_column_is_a_vector():
    truth, given = np.array([0, 1, 2, 2]), np.array([0, 2, 2, 1])
    assert kappa(truth[:, None], given) == kappa(truth, given[:, None]) == kappa(truth, given)


def test_missing_labels_are_skipped():
    assert kappa([0, 1, None, 2, 1], [0, 2, 1, 2, np.nan]) == kappa([0, 1, 2], [0, 2, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predicted": [0, 1]}, "3 true labels and 2"),
        ({"predicted": [None] * 3}, "No row has both"),
        ({"predicted": [0, 1, 2.33], "levels": range(3)}, "2.33"),
        ({"weights": "quadratc"}, "Did you mean 'quadratic'"),
        ({"weights": np.ones((2, 2))}, "3 rows of 3"),
        ({"weights": [[0, 1], [1]]}, "3 rows of 3"),
        ({"weights": np.full((3, 3), 2)}, "diagonal"),
        ({"weights": np.eye(3) - 1}, "not negative"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(StairwiseError, match=message):
        kappa(**{"truth": [0, 1, 2], "predicted": [0, 1, 1], **arguments})
