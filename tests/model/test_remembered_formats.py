"""A model reads numbers and dates as it was told to in training. All data is synthetic."""

import numpy as np
import pandas as pd
import pytest

import stairwise

pytestmark = pytest.mark.usefixtures("no_report")

TRAINING = {"target": "grade", "folds": 2, "device": "cpu"}


def probabilities(model, source, **options):
    graded = stairwise.predict(model, source, device="cpu", **options)
    return graded.filter(like="grade_p_").to_numpy(float)


@pytest.fixture
def weights():
    """Birth weights in grams, whose grade follows from the weight alone."""
    grades = np.arange(150) % 3
    grams = 1000 + 1000 * grades + np.random.default_rng(0).integers(0, 500, 150)
    return pd.DataFrame({"grams": grams, "grade": grades})


@pytest.fixture
def german_sheet(weights, tmp_path):
    """The weights with a point between the thousands: 3.412 is 3412 grams."""
    written = [f"{grams:,}".replace(",", ".") for grams in weights["grams"]]
    weights.assign(grams=written).to_csv(tmp_path / "german.csv", index=False)
    return tmp_path / "german.csv"


@pytest.fixture(params=["fit", "compare"])
def german_model(request, german_sheet, tmp_path):
    options = TRAINING | {
        "features": "grams",
        "decimal": ",",
        "epochs": 30,
        "out": tmp_path / "out",
    }
    if request.param == "fit":
        stairwise.fit(german_sheet, **options)
        return tmp_path / "out"
    stairwise.compare(german_sheet, methods="condor", resamples=100, **options)
    return tmp_path / "out" / "model"


def test_a_model_remembers_the_decimal_mark(german_model, german_sheet, weights, tmp_path, cli):
    assert cli("predict", german_model, german_sheet, out=tmp_path / "graded.csv")[0] == 0
    graded = pd.read_csv(tmp_path / "graded.csv")
    assert (graded["grade_predicted"] == graded["grade"]).mean() > 0.95
    np.testing.assert_allclose(
        probabilities(german_model, german_sheet), probabilities(german_model, weights)
    )


def test_a_remembered_mark_yields_to_a_given_one_and_to_stored_numbers(
    german_model, weights, tmp_path
):
    precise = weights.assign(grams=[0.125, 2.125, 3.125] * 50)
    precise.to_csv(tmp_path / "english.csv", index=False)
    precise.to_parquet(tmp_path / "stored.parquet")
    expected = probabilities(german_model, precise, decimal=".")
    for source, options in [
        (tmp_path / "english.csv", {"decimal": "."}),
        (tmp_path / "stored.parquet", {}),
        (precise, {}),
    ]:
        np.testing.assert_allclose(probabilities(german_model, source, **options), expected)


@pytest.mark.parametrize(("order", "pattern"), [("dmy", "%d/%m/%Y"), ("mdy", "%m/%d/%Y")])
def test_a_model_remembers_the_order_of_day_and_month(order, pattern, tmp_path):
    # No day is past the 12th, so every date could be read in either order.
    admitted = [pd.Timestamp(2024, 1 + stay % 12, 1 + stay % 7) for stay in range(60)]
    stays = pd.DataFrame({"stay": range(60), "admitted": admitted, "grade": np.arange(60) % 3})
    events = pd.DataFrame(
        [
            (stay, day + pd.Timedelta(days=later), "lactate", grade * later)
            for stay, day, grade in stays.itertuples(index=False)
            for later in (1, 2, 3)
        ],
        columns=["stay", "day", "variable", "value"],
    )
    stays.to_csv(tmp_path / "stays.csv", index=False, date_format=pattern)
    events.to_csv(tmp_path / "events.csv", index=False, date_format=pattern)
    model = tmp_path / "model"
    series = {"events": tmp_path / "events.csv", "id": "stay", "start": "admitted", "epochs": 1}
    stairwise.fit(tmp_path / "stays.csv", date_order=order, out=model, **series, **TRAINING)
    np.testing.assert_allclose(
        probabilities(model, tmp_path / "stays.csv", events=tmp_path / "events.csv"),
        probabilities(model, stays, events=events),
    )


def test_the_encoding_belongs_to_the_file_and_is_not_remembered(weights, tmp_path):
    sheet = weights.assign(ward=["Süd", "Nord", "Nord"] * 50)
    sheet.to_csv(tmp_path / "old.csv", index=False, encoding="cp1252")
    sheet.to_csv(tmp_path / "new.csv", index=False, encoding="utf-8")
    options = TRAINING | {"features": "grams,ward", "epochs": 1, "out": tmp_path / "model"}
    model = stairwise.fit(tmp_path / "old.csv", encoding="cp1252", **options)
    assert model.predict(tmp_path / "new.csv")["ward"].tolist() == sheet["ward"].tolist()
