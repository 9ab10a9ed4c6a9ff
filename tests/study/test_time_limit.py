"""The plan for --time-limit, and what a late study gives up. Speeds and clocks are pretended."""

import json
import tomllib

import pytest

import stairwise
from stairwise import StairwiseError
from stairwise._options.presets import FROZEN_LADDERS, LADDERS, LADDERS_FOR_MANY
from stairwise._study import budget, schedule, tailoring
from stairwise._study.data import read_study_data
from stairwise._study.request import Request, read_request

pytestmark = pytest.mark.usefixtures("no_report")
FIRST_PLAN = LADDERS["image"][0]


def settings(folder):
    return tomllib.loads((folder / "study.toml").read_text())


@pytest.fixture(autouse=True)
def idle(monkeypatch):
    monkeypatch.setattr(schedule, "slowness", lambda: 1)


@pytest.fixture
def best(image_options, monkeypatch):
    """The options of a tiny `best` study, on a ladder of small sizes."""
    ladder = ({"size": 16, "folds": 2}, {"size": 32, "folds": 2}, {"size": 32, "folds": 3})
    monkeypatch.setitem(LADDERS, "image", ladder)
    monkeypatch.setitem(FROZEN_LADDERS, "image", ({"size": 16}, {"size": 32}))
    unset = dict.fromkeys(["size", "folds", "epochs"])
    return image_options | unset | {"preset": "best", "flip": False}


def pretend_speed(monkeypatch, step, forward=0.0):
    """Make a case of 16 pixels a side take these seconds, and a larger one more by its area."""

    def seconds_per_pass(encoder, source, work, device):
        return (step if work.recipe else forward) * (encoder.config["size"] / 16) ** 2

    monkeypatch.setattr(budget, "seconds_per_pass", seconds_per_pass)


@pytest.mark.parametrize(
    ("hours", "given", "expected"),
    [
        (11, {}, ("finetune", 16, 2, 8)),
        (60, {}, ("frozen,finetune", 16, 2, 20)),
        (100, {}, ("frozen,finetune", 32, 2, 18)),
        (1000, {}, ("frozen,finetune", 32, 3, 20)),
        (100, {"size": 16}, ("frozen,finetune", 16, 3, 20)),
        (75, {"epochs": 14}, ("frozen,finetune", 16, 2, 14)),
        (100, {"preset": "fast"}, ("frozen", 32, 5, None)),
    ],
)
def test_the_plan_grows_with_the_limit(
    phantom_sheet, best, monkeypatch, tmp_path, hours, given, expected
):
    # With two folds of 16 pixels, an epoch costs 4/3 hours. The plan takes 95% of the limit.
    options = best | given | {"time_limit": f"{hours}h"}
    request = read_request(phantom_sheet, tmp_path, None, options)
    pretend_speed(monkeypatch, 3600 / len(read_study_data(request).partitions[0].fitting))
    flat = tailoring.tailored(request, {}).options.flat()
    assert tuple(flat[name] for name in ("mode", "size", "folds", "epochs")) == expected


@pytest.mark.parametrize(
    ("short", "given", "expected"),
    [(1, {}, (32, 20)), (0, {}, (24, 8)), (0, {"epochs": 11}, (24, 11))],
)
def test_many_cases_get_short_trainings(
    phantom_sheet, best, monkeypatch, tmp_path, short, given, expected
):
    assert LADDERS_FOR_MANY["image"][0].items() >= FIRST_PLAN.items()
    # Two plans differ in their epochs alone, and each must keep its own.
    ladder = (LADDERS["image"][0], *({"size": 24, "folds": 3, "epochs": n} for n in (4, 8)))
    monkeypatch.setitem(LADDERS_FOR_MANY, "image", ladder)
    request = read_request(phantom_sheet, tmp_path, None, best | given | {"time_limit": "9h"})
    cases = len(read_study_data(request).partitions[0].fitting)
    monkeypatch.setattr(tailoring, "MANY_CASES", cases + short)
    pretend_speed(monkeypatch, 0.01)
    flat = tailoring.tailored(request, {}).options.flat()
    assert (flat["size"], flat["epochs"]) == expected


@pytest.mark.parametrize("preset", ["best", "fast"])
def test_too_little_time_is_refused_before_anything_is_written(
    phantom_sheet, best, monkeypatch, tmp_path, preset
):
    pretend_speed(monkeypatch, 10, 3)
    options = best | {"preset": preset, "time_limit": "1m"}
    with pytest.raises(StairwiseError, match=r"--time-limit 1m is too short.*needs about \d+m"):
        stairwise.compare(phantom_sheet, out=tmp_path / "study", **options)
    assert not (tmp_path / "study").exists()


def test_a_plan_is_recorded_and_a_late_study_skips_steps(
    phantom_sheet, best, monkeypatch, tmp_path
):
    options, out = best | {"time_limit": "1h", "flip": True, "pairs": "none"}, tmp_path / "study"
    monkeypatch.setattr(tailoring.Cost, "affordable_epochs", lambda *_: 5)
    monkeypatch.setattr(Request, "deadline", 0)
    study = stairwise.compare(phantom_sheet, out=out, **options)
    stored = settings(out)
    assert (stored["preset"], stored["time_limit"], "epochs" in stored) == ("best", "1h", False)
    expected = {"mode": "finetune", "size": 16, "folds": 2, "epochs": 5, "mirror": True}
    assert expected.items() <= stored["resolved"].items()
    assert set(study.table("curves")["epoch"]) == {1, 5}
    assert any(note.code == "steps-skipped" for note in study.notes)
    assert "blend" in set(study.results["method"])
    assert len(stairwise.predict(out / "model", phantom_sheet))

    monkeypatch.setattr(tailoring, "_by_trials", None)
    stairwise.compare(phantom_sheet, out=out, **options)
    assert settings(out) == stored
    assert read_request(None, None, out / "study.toml", {}).options.inputs.first.size == 16
    monkeypatch.setattr(tailoring, "_by_trials", lambda *_: {"epochs": 9})
    longer = read_request(phantom_sheet, out, None, options | {"time_limit": "2h"})
    record = json.loads((out / "trainings/plan.json").read_text())
    assert tailoring.tailored(longer, record).options.training.epochs == 9


def test_a_finished_fit_keeps_its_plan(phantom_sheet, best, monkeypatch, tmp_path):
    options = best | {"time_limit": "1h", "resamples": None, "out": tmp_path / "model"}
    monkeypatch.setattr(tailoring.Cost, "affordable_epochs", lambda *_: 1)
    stairwise.fit(phantom_sheet, **options)
    monkeypatch.setattr(tailoring, "_by_trials", None)
    assert stairwise.fit(phantom_sheet, **options).method == "condor"


def test_a_late_table_keeps_its_first_run_and_a_longer_limit_adds_the_others(
    table, table_options, monkeypatch, tmp_path
):
    options = table_options | {"methods": "condor,proportional-odds,boosting,blend"}
    with monkeypatch.context() as patch:
        patch.setattr(Request, "deadline", 0)
        late = stairwise.compare(table, out=tmp_path, time_limit="1m", **options)
    assert set(late.results["method"]) == {"proportional-odds", "blend"}
    (note,) = (each for each in late.notes if each.code == "runs-left-out")
    assert "no time for condor, boosting on mlp." in note.text
    assert not late.failures
    assert late.load("proportional-odds").method == "proportional-odds"
    longer = stairwise.compare(table, out=tmp_path, time_limit="1d", **options)
    assert set(longer.results["method"]) == set(options["methods"].split(","))
    assert not any(each.code == "runs-left-out" for each in longer.notes)
