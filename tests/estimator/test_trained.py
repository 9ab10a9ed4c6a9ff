import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence, permutation_importance

import stairwise
from stairwise import StairwiseError, TrainedClassifier

WORDS = ["none", "mild", "severe"]
DOSE = np.linspace(0, 3, 90, endpoint=False)
X = pd.DataFrame({"dose": DOSE, "noise": np.random.default_rng(0).normal(size=90)})
SHEET = X.assign(grade=DOSE.astype(int), word=np.array(WORDS)[DOSE.astype(int)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "model"
    options = {"features": "dose,noise", "target": "grade,word", "levels": {"word": WORDS}}
    return stairwise.fit(SHEET, epochs=30, out=out, **options)


@pytest.mark.parametrize("target", ["grade", "word"])
def test_permutation_importance_finds_the_column_that_matters(model, target):
    classifier = TrainedClassifier(model, target=target)
    kappa = stairwise.kappa_scorer(model.levels[target], weights="quadratic")
    for scoring in (None, kappa, "neg_log_loss"):
        result = permutation_importance(
            classifier, X, SHEET[target], scoring=scoring, n_repeats=2, random_state=0
        )
        assert result.importances_mean[0] > 0.4 > 0.1 > result.importances_mean[1]


def test_probabilities_follow_the_sorted_classes(model):
    classifier = TrainedClassifier(model, target="word")
    expected = model.predict(X)[[f"word_p_{level}" for level in sorted(WORDS)]]
    np.testing.assert_array_equal(classifier.predict_proba(X), expected)
    severe = partial_dependence(classifier, X, ["dose"], grid_resolution=3)["average"][2]
    assert severe[0] < 0.2 < 0.8 < severe[2]


def test_mistakes_are_named(model):
    for classifier, x, message in [
        (TrainedClassifier(model), X, "target="),
        (TrainedClassifier(model, target="grad"), X, "Did you mean 'grade'"),
        (TrainedClassifier("runs/model"), X, "stairwise.load"),
        (TrainedClassifier(model, target="word"), X.to_numpy(), "DataFrame"),
    ]:
        with pytest.raises(StairwiseError, match=message):
            classifier.predict(x)
