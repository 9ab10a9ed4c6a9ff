import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from stairwise._errors import StairwiseError
from stairwise._estimator import OrdinalClassifier, kappa_scorer
from stairwise._ordinal.methods import method_names

LEVELS = ["none", "mild", "severe"]
QUICK = {"hidden": (8,), "folds": 2, "epochs": 12, "lr": 0.05}
GENERATOR = np.random.default_rng(0)
X = pd.DataFrame({"dose": GENERATOR.normal(size=180), "site": GENERATOR.choice(["a", "b"], 180)})
RANKS = np.digitize(X["dose"] + 2 * (X["site"] == "b"), [0, 2])
WORDS = np.array(LEVELS)[RANKS]
Y = pd.Series(pd.Categorical(WORDS, LEVELS, ordered=True))

EXPECTED_FAILURES = {
    "check_classifiers_classes": "It fits three words with no order, and those are never sorted.",
    **dict.fromkeys(
        [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
        "Repeating a row changes the folds and the batches, which its weight does not.",
    ),
}


@parametrize_with_checks(
    [OrdinalClassifier(**QUICK)], expected_failed_checks=lambda estimator: EXPECTED_FAILURES
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def model():
    return OrdinalClassifier(**QUICK).fit(X, Y)


def test_an_ordered_categorical_gives_the_scale(model):
    assert model.levels_.tolist() == LEVELS
    assert model.classes_.tolist() == sorted(LEVELS)
    assert model.score(X, Y) > 0.85
    assert (model.classes_[model.predict_proba(X).argmax(axis=1)] == model.predict(X)).all()
    by_rank = OrdinalClassifier(**QUICK).fit(X, RANKS)
    np.testing.assert_array_equal(model.predict_proba(X)[:, [1, 0, 2]], by_rank.predict_proba(X))


def test_intervals_hold_the_prediction(model):
    low, high = np.vectorize(LEVELS.index)(model.predict_interval(X)).T
    predicted = np.vectorize(LEVELS.index)(model.predict(X))
    assert ((low <= predicted) & (predicted <= high)).all()
    assert ((low <= RANKS) & (high >= RANKS)).mean() > 0.85


def test_columns_keep_their_type(model):
    new = pd.DataFrame({"dose": [None, 1e99], "site": ["elsewhere", None]}, index=[7, 8])
    assert np.isfinite(model.predict_proba(new)).all()
    with pytest.raises(StairwiseError, match="row 8, column 'dose': 'high'"):
        model.predict(new.assign(dose=[1, "high"]))


def test_pandas_own_types_are_read():
    frame = pd.DataFrame(
        {
            "count": pd.array([None, *RANKS[1:]], "Int64"),
            "flag": pd.array([None, *(RANKS[1:] > 0)], "boolean"),
            "code": pd.Categorical(RANKS + 10),
        }
    )
    fitted = OrdinalClassifier(**QUICK).fit(frame, Y)
    plain = fitted.predict_proba(frame.astype(float))
    np.testing.assert_array_equal(plain, fitted.predict_proba(frame))


@pytest.mark.parametrize("method", method_names())
def test_every_method_learns(method):
    fitted = OrdinalClassifier(method, decoder="median", **QUICK).fit(X, Y)
    assert kappa_scorer(LEVELS, weights="quadratic")(fitted, X, Y) > 0.7


def test_declared_levels_keep_their_gaps_and_the_type_of_y():
    fitted = OrdinalClassifier(levels="4,3,2,1,0", **QUICK).fit(X, RANKS * 2)
    assert fitted.classes_.tolist() == [0, 1, 2, 3, 4]
    assert fitted.score(X, RANKS * 2) > 0.8


def test_it_works_in_a_pipeline_in_a_search():
    search = GridSearchCV(
        make_pipeline(FunctionTransformer(), OrdinalClassifier(**QUICK)),
        {"ordinalclassifier__decoder": ["median", "max-kappa-quadratic"]},
        scoring=kappa_scorer(LEVELS, weights="quadratic"),
        cv=2,
        error_score="raise",
    )
    assert search.fit(X, Y).best_score_ > 0.7


def test_it_leaves_torchs_state_alone():
    state = torch.get_rng_state()
    with torch.no_grad():
        OrdinalClassifier(**QUICK).fit(X, Y, groups=np.arange(180) // 3)
    assert torch.equal(state, torch.get_rng_state())


def test_sample_weights_move_the_calibrated_probabilities():
    flat, ranks = np.zeros((300, 1)), np.arange(300) % 3
    fitted = OrdinalClassifier(**QUICK).fit(flat, ranks, sample_weight=np.array([1, 2, 7])[ranks])
    assert fitted.predict_proba(flat[:1])[0] == pytest.approx([0.1, 0.2, 0.7], abs=0.02)


def test_sample_weights_decide_between_rows_that_contradict_each_other():
    both, ranks = pd.concat([X, X]), np.concatenate([RANKS, 2 - RANKS])
    for weights, believed in [([1, 0.01], RANKS), ([0.01, 1], 2 - RANKS)]:
        fitted = OrdinalClassifier(**QUICK).fit(both, ranks, sample_weight=np.repeat(weights, 180))
        assert fitted.score(X, believed) > 0.85


def test_equal_weights_change_nothing_and_a_zero_removes_the_row(model):
    more, labels = pd.concat([X, X[:20]]), pd.concat([Y, Y[20:40]])
    weights = np.repeat([3, 0], [180, 20])
    fitted = OrdinalClassifier(**QUICK).fit(more, labels, sample_weight=weights)
    np.testing.assert_array_equal(fitted.predict_proba(X), model.predict_proba(X))
    with pytest.raises(StairwiseError, match="not negative"):
        fitted.fit(more, labels, sample_weight=-weights)


def test_a_sparse_matrix_gives_the_same_as_its_array():
    array = np.stack([X["dose"].clip(0), X["site"] == "b"], axis=1)
    dense, fitted = (OrdinalClassifier(**QUICK).fit(x, Y) for x in (array, sparse.csr_array(array)))
    probabilities = fitted.predict_proba(sparse.csc_matrix(array))
    np.testing.assert_array_equal(probabilities, dense.predict_proba(array))
    with pytest.raises(StairwiseError, match="TruncatedSVD"):
        fitted.fit(sparse.csr_array((180, 10**6)), Y)


def test_renumbered_labels_are_explained():
    with pytest.raises(StairwiseError, match="cross_val_predict"):
        cross_val_predict(OrdinalClassifier(levels=LEVELS), X, WORDS, method="predict_proba")


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, WORDS, "order is unknown"),
        ({"levels": LEVELS[:2]}, WORDS, "Not on the scale"),
        ({"decoder": "dot"}, Y, "no decoder for condor"),
        ({"method": "kondor"}, Y, "Did you mean 'condor'"),
        ({"hidden": (0,)}, Y, "layer widths"),
        ({"dropout": 1}, Y, "below 1"),
        ({"epochs": 0}, Y, "epochs 0"),
        ({}, Y.shift(), "no label"),
    ],
)
def test_mistakes_are_named(options, y, message):
    with pytest.raises(StairwiseError, match=message):
        OrdinalClassifier(**options).fit(X, y)


def test_the_scorer_keeps_the_gaps_of_its_scale():
    class Fixed(OrdinalClassifier):
        classes_ = np.array([0, 1, 4])

        def predict(self, X):
            return np.array([0, 4, 4, 1])

    scorer = kappa_scorer(range(5), weights="quadratic")
    assert scorer(Fixed(), np.zeros((4, 1)), [0, 1, 4, 4]) == pytest.approx(0.294, abs=1e-3)
    with pytest.raises(StairwiseError):
        kappa_scorer(range(5), weights="cubic")
