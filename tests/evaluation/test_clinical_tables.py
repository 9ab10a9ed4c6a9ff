"""One study's clinical tables, against scikit-learn and statsmodels on its held-out grades."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import stairwise

TARGETS = {"left": "junior_left", "right": "junior_right"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A study of synthetic patients with two rows each."""
    random, patient = np.random.default_rng(0), np.arange(600) // 2
    sheet = pd.DataFrame({"patient": patient, "x": random.normal(size=600)})
    for target, reader in TARGETS.items():
        sheet[target] = np.digitize(sheet["x"] + random.normal(0, 0.7, 600), [-0.5, 0.6])
        read = (sheet[target] + random.choice([-1, 0, 0, 1], 600)).clip(0, 2)
        sheet[reader] = read.where(random.random(600) > 0.1)
    sheet["code"] = np.where(patient < 3, "secret", np.where(patient % 3, "01", "NA"))
    sheet["age"] = 40 + patient % 45
    sheet["image_side"] = np.resize(["L", "R"], 600)
    sheet.loc[[10, 11], "left"] = 7
    return stairwise.compare(
        sheet,
        features="x",
        target=list(TARGETS),
        levels="0,1,2",
        reader=list(TARGETS.values()),
        by="code,age,image_side",
        group="patient",
        flag_from="2",
        sensitivity=0.9,
        skip_bad_rows=True,
        methods="condor",
        test=0.5,
        folds=2,
        epochs=5,
        resamples=200,
        out=tmp_path_factory.mktemp("clinical") / "study",
    )


@pytest.fixture(scope="module")
def tested(study):
    grades = pd.read_csv(study.folder / "grades.csv", keep_default_na=False, na_values=[""])
    return grades[grades["stairwise_split"] == "test"]


def line(table, **where):
    (only,) = table[(table[list(where)] == pd.Series(where)).all(axis=1)].itertuples()
    return only


def risk(tested, level):
    return tested[[f"left_p_{each}" for each in range(level, 3)]].sum(axis=1)


def kappa(cases, truth, given):
    return metrics.cohen_kappa_score(cases[truth], cases[given], weights="quadratic")


def fractions(positive, flagged):
    (tn, fp), (fn, tp) = metrics.confusion_matrix(positive, flagged)
    return {
        "sensitivity": (tp, tp + fn),
        "specificity": (tn, tn + fp),
        "ppv": (tp, tp + fp),
        "npv": (tn, tn + fn),
    }


@pytest.mark.parametrize("level", [1, 2])
def test_the_proportions_and_their_counts(study, tested, level):
    wanted = fractions(tested["left"] >= level, tested["left_predicted"] >= level)
    for metric, (part, whole) in wanted.items():
        clinical = line(study.table("clinical"), target="left", level=str(level), metric=metric)
        assert (clinical.numerator, clinical.denominator) == (part, whole)
        for saved in (
            clinical,
            line(study.results, recommended=True, target="left", metric=f"{metric}:{level}"),
        ):
            assert saved.low < saved.value == pytest.approx(part / whole)


@pytest.mark.parametrize("level", [1, 2])
def test_the_figures_of_the_probabilities(study, tested, level):
    models = pytest.importorskip("statsmodels.api")
    positive, probability = (tested["left"] >= level).astype(int), risk(tested, level)
    logit, binomial = np.log(probability / (1 - probability)), models.families.Binomial()
    slope = models.GLM(positive, models.add_constant(logit), binomial).fit()
    intercept = models.GLM(positive, np.ones(len(logit)), binomial, offset=logit).fit()
    wanted = {
        "auroc": metrics.roc_auc_score(positive, probability),
        "calibration-slope": slope.params.iloc[1],
        "calibration-intercept": intercept.params.iloc[0],
    }
    scored = stairwise.score(tested, truth="left", pred="left_predicted", resamples=100)
    for metric, value in wanted.items():
        saved = line(study.table("clinical"), target="left", level=str(level), metric=metric)
        assert saved.value == pytest.approx(value, abs=1e-4)
        assert line(scored, metric=f"{metric}:{level}").value == pytest.approx(value, abs=1e-4)


def test_the_roc_curve_has_only_points_of_scikit_learns(study, tested):
    x, y, _ = metrics.roc_curve(tested["left"] >= 2, risk(tested, 2), drop_intermediate=False)
    curve = study.table("roc").query("target == 'left' and level == '2'")
    points = curve[["false_positive_rate", "sensitivity"]].round(9).to_numpy()
    assert len(points) > 50
    assert set(map(tuple, points)) <= set(zip(x.round(9), y.round(9), strict=True))


def test_net_benefit(study, tested):
    (_, false), (_, true) = metrics.confusion_matrix(tested["left"] >= 2, risk(tested, 2) >= 0.1)
    wanted, prevalence = (true - false / 9) / len(tested), (tested["left"] >= 2).mean()
    saved = line(study.table("net_benefit"), target="left", level="2", probability=0.1)
    assert saved.value == pytest.approx(wanted)
    assert saved.treat_all == pytest.approx(prevalence - (1 - prevalence) / 9)
    scored = stairwise.score(tested, truth="left", pred="left_predicted", resamples=100)
    assert line(scored, metric="net-benefit-at-0.1:2").value == pytest.approx(wanted)


def test_the_operating_point_is_scored_by_its_flags(study, tested):
    for metric, counts in fractions(tested["left"] >= 2, tested["left_flag"]).items():
        saved = line(study.table("operating_points"), target="left", metric=metric)
        assert (saved.numerator, saved.denominator, saved.aim_value) == (*counts, 0.9)
    right = tested[tested["image_side"] == "R"]
    saved = line(study.table("subgroups"), subgroup="R", target="left", metric="flag-sensitivity")
    assert saved.value == pytest.approx(
        metrics.recall_score(right["left"] >= 2, right["left_flag"])
    )


def test_a_subgroup_and_its_difference_from_the_largest(study, tested):
    own, largest = (tested[tested["code"] == code] for code in ("NA", "01"))
    saved = line(study.table("subgroups"), subgroup="NA", target="left", metric="kappa-quadratic")
    assert (saved.reference, saved.cases, saved.groups) == ("01", len(own), len(own) / 2)
    assert saved.value == pytest.approx(kappa(own, "left", "left_predicted"))
    assert saved.difference == pytest.approx(saved.value - kappa(largest, "left", "left_predicted"))
    assert saved.difference_low < saved.difference < saved.difference_high


def test_model_and_reader_are_paired_on_the_cases_that_both_graded(study, tested):
    gaps = []
    for target, reader in TARGETS.items():
        both = tested.dropna(subset=reader)
        gaps.append(kappa(both, target, f"{target}_predicted") - kappa(both, target, reader))
    differences = study.table("readers").query("grader == 'difference'")
    for target, gap in {"left": gaps[0], "(mean)": np.mean(gaps)}.items():
        saved = line(differences, target=target, metric="kappa-quadratic")
        assert saved.low < saved.value == pytest.approx(gap)


def test_the_cohort_and_its_exclusions(study, tested):
    cohort = study.table("cohort")
    assert cohort[["train", "test"]].sum(axis=1)[:2].tolist() == [598, 299]
    assert line(cohort, column="left", category="2").test == (tested["left"] == 2).sum()
    assert cohort.loc[cohort["column"] == "age", "test"].sum() == len(tested)
    assert study.table("exclusions").to_numpy().tolist() == [
        ["Labels are not on the scale 0, 1, 2", 2]
    ]


def test_a_rare_category_is_never_named_or_scored(study):
    page = (study.folder / "report.html").read_text(encoding="utf-8")
    assert "secret" not in page + study.table("cohort").to_csv() + study.table("subgroups").to_csv()
    assert "(other)" in page
    assert study.table("subgroups").query("groups < 5")["value"].isna().all()


def test_the_report_gives_the_counts_and_warns_of_small_subgroups(study, tested):
    page = (study.folder / "report.html").read_text(encoding="utf-8")
    part, whole = fractions(tested["left"] >= 1, tested["left_predicted"] >= 1)["sensitivity"]
    assert f"{part}/{whole} = {part / whole:.1%}" in page
    assert "600 rows in the sheet" in page
    assert "with fewer than 50 groups" in page
    assert "Operating point" in page
