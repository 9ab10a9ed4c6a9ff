import numpy as np
import pandas as pd
import pytest

from stairwise._errors import StairwiseError
from stairwise._ordinal.scale import Scale


@pytest.mark.parametrize("level", ["None", "none", "NA", "null"])
def test_a_declared_level_is_never_missing(level):
    assert Scale((level, "+")).ranks([level, "+", "", None, np.nan]).tolist() == [0, 1, -1, -1, -1]


def test_spellings_find_the_one_level_they_can_mean():
    assert Scale(("none", "mild")).ranks(["Mild ", "mild", "MILD", "ｍｉｌｄ"]).tolist() == [1] * 4
    assert Scale(("-1", "2")).ranks(["2", "2.0", "2,0", 2, 2.0, "−1"]).tolist() == [1] * 5 + [0]


def test_levels_that_differ_in_case_stay_apart():
    scale = Scale(("ab", "AB"))
    assert scale.ranks(["AB", "ab"]).tolist() == [1, 0]
    assert scale.rank("Ab") is None


@pytest.mark.parametrize("stranger", ["2.33", 5, "None", "2,000", "-", np.inf])
def test_strangers_are_refused_with_the_scale(stranger):
    with pytest.raises(StairwiseError, match="Not on the scale 0, 1, 2"):
        Scale(("0", "1", "2")).ranks([0, stranger])


def test_a_column_vector_is_a_vector():
    scale = Scale(("0", "1"))
    assert scale.ranks(np.array([[1], [0]])).tolist() == [1, 0]
    with pytest.raises(StairwiseError, match="shaped"):
        scale.ranks(np.zeros((2, 2)))


def test_whole_numbers_keep_their_gaps():
    assert Scale.infer(["4", 0, "1,0", "NA", ""]).levels == ("0", "1", "2", "3", "4")
    assert len(Scale.infer(np.arange(101))) == 101


def test_only_an_ordered_categorical_gives_words_an_order():
    words = ["mild", "none", "severe"]
    ordered = pd.Series(pd.Categorical(words, ["none", "mild", "severe"], ordered=True))
    assert Scale.infer(ordered).ranks(ordered).tolist() == [1, 0, 2]
    with pytest.raises(StairwiseError, match=r"'mild', 'none', 'severe'.*--levels"):
        Scale.infer(pd.Categorical(words))


@pytest.mark.parametrize(
    ("values", "question"),
    [
        ([0, 1, 2, 999], "jump from 2 to 999"),
        ([-99, 1, 2], "jump from -99 to 1"),
        ([0, 10**30], "jump"),
        (range(400), "a measurement"),
        (["None", 1, 2], "order is unknown"),
        ([3, 3], "only the level 3"),
    ],
)
def test_an_unlikely_scale_gets_a_question(values, question):
    with pytest.raises(StairwiseError, match=question):
        Scale.infer(list(values))


@pytest.mark.parametrize("levels", [("a",), ("a", "a"), ("a", ""), tuple(map(str, range(1000)))])
def test_impossible_scales_are_refused(levels):
    with pytest.raises(StairwiseError):
        Scale(levels)
