from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.numpy import load_file

import stairwise
from stairwise import StairwiseError
from stairwise._inputs.encoder import Encoder
from stairwise._inputs.image.trunks import first_convolution
from stairwise._learners.stack import Average, Stack
from stairwise._options import TrainingOptions
from stairwise._options.base import in_seconds
from stairwise._options.presets import PRESETS, preset_options
from stairwise._study.data import read_study_data
from stairwise._study.plan import make_plan
from stairwise._study.record import resolved_options
from stairwise._study.request import read_request
from stairwise._study.settings import study_options
from stairwise._study.tailoring import tailored
from stairwise._study.train import Trainer

pytestmark = pytest.mark.usefixtures("no_report")
PAPER = Path(__file__).parents[2] / "examples" / "framework-paper.toml"


def options_of(config=None, **keywords):
    return read_request("labels.csv", None, config, keywords).options.flat()


def test_the_paper_preset_is_the_example_file():
    example = options_of(PAPER)
    columns = {name: example[name] for name in ("image", "group", "target", "levels")}
    preset = options_of(preset="paper", **columns)
    # These are left to the recipe of fine-tuning, which the image encoder's tests pin.
    left_open = {name for name in example if preset[name] != example[name]} - {"preset"}
    assert left_open == {"optimizer", "schedule", "batch_size", "lr"}
    assert {preset[name] for name in left_open} == {None}


@pytest.mark.parametrize(("name", "kind"), PRESETS)
def test_a_preset_names_only_known_options_and_methods(name, kind):
    options = preset_options(name, kind, None)
    assert options.keys() <= {each.name for each in study_options()}
    assert options_of(features="age", methods=options["methods"])["methods"]  # None is refused.


def test_flags_win_over_a_preset():
    best = options_of(image="image", preset="best", crop=0.5)
    assert (best["mode"], best["crop"], best["methods"][-1]) == ("frozen,finetune", 0.5, "blend")
    frozen = options_of(image="image", preset="best", mode="frozen")
    assert (frozen["mode"], frozen["epochs"]) == ("frozen", None)
    assert "blend" in frozen["methods"]


GOOD = {"lr": {"tiny": 1e-3}, "crop": 0.75, "warmup": 0.1, "zoom": True, "stem": 0.015}
GOOD |= {"epochs": 20, "shared_by": ("condor", "coral")}
PLAIN = dict.fromkeys(GOOD) | {"lr": {"tiny": 5e-4}, "crop": 0.08, "epochs": 30}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"mode": "finetune"}, GOOD),
        ({"preset": "best", "lr": 3e-4}, GOOD | {"lr": {"tiny": 3e-4}}),
        ({"preset": "paper"}, PLAIN),
    ],
)
def test_only_the_paper_preset_has_the_papers_recipe(
    phantom_sheet, image_options, tmp_path, given, expected
):
    options = image_options | {"epochs": None, "methods": "coral,condor"} | given
    request = read_request(phantom_sheet, tmp_path, None, options)
    data = read_study_data(request)
    trainer = Trainer(make_plan(request, data.options), data, request)
    resolved = resolved_options(trainer)
    assert {name: resolved.get(name) for name in expected} == expected
    tuned = next(run for run in trainer.plan.runs if run.mode == "finetune")
    colour = load_file(Path(options["backbone"]) / "model.safetensors")["conv1.0.weight"]
    grey = first_convolution(trainer.start(tuned).final.encoder).weight[:, 0].detach()
    merged = colour.mean(1) if expected is PLAIN else colour.sum(1)
    np.testing.assert_allclose(grey, merged, atol=1e-6)


def test_best_tunes_one_backbone_and_blends_frozen_ones(phantom_sheet, image_options):
    pytest.importorskip("transformers")
    runs = stairwise.check(
        phantom_sheet, **image_options | {"backbone": None, "preset": "best"}
    ).runs
    assert set(zip(runs["backbone"], runs["mode"], strict=True)) == {
        ("resnet50.tv_in1k", "finetune"),
        ("resnet50.tv_in1k", "frozen"),
        ("facebook/dinov2-small", "frozen"),
    }


def test_methods_that_share_a_backbone_run_it_once(phantom_sheet, image_options, tmp_path):
    options = image_options | {"mode": "finetune", "methods": "condor,softmax", "epochs": 1}
    request = read_request(phantom_sheet, tmp_path, None, options)
    data = read_study_data(request)
    trainer = Trainer(make_plan(request, data.options), data, request)
    ((_, jobs),) = trainer.pending()
    assert [len(job.methods) for job in jobs] == [2, 2]
    trainings, (first, second) = trainer.train(), trainer.plan.runs
    stack = Stack(
        [trainer.predictor(run, trainings) for run in (first, second)], [], Average(weights=[1])
    )
    assert sum(isinstance(each, Encoder) for each in stack.modules()) == len(jobs)

    # A kill between the two heads' files must not change the second.
    lost = trainer.files(second, data.partitions[0])[0]
    before = lost.read_bytes()
    lost.unlink()
    trainer.train()
    assert lost.read_bytes() == before
    alone = read_request(phantom_sheet, tmp_path, None, options | {"methods": "condor"})
    other = Trainer(make_plan(alone, alone.options), data, alone)
    assert other.folder(other.plan.runs[0]) != trainer.folder(first)


@pytest.mark.parametrize(
    ("targets", "expected"),
    [("amount", True), ("side", False), ("left", False), ("left,right", True)],
)
def test_best_mirrors_where_validation_gains(halves, image_options, tmp_path, targets, expected):
    options = {name: image_options[name] for name in ("image", "backbone", "size", "device")}
    request = read_request(halves, tmp_path, None, options | {"target": targets, "preset": "best"})
    assert tailored(request, {}).options.inputs.first.flip is expected


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    """Synthetic noisy images whose halves each have a brightness."""
    rng, folder, count = np.random.default_rng(0), tmp_path_factory.mktemp("halves"), 100
    sheet = pd.DataFrame(rng.integers(3, size=(count, 2)), columns=["left", "right"])
    sheet["image"] = [f"{case}.png" for case in range(count)]
    for left, right, name in sheet.to_numpy():
        pixels = rng.integers(200, size=(32, 32)) + 12 * np.repeat([left, right], 16)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / name)
    sheet["amount"], sheet["side"] = sheet.eval("left + right"), sheet.eval("left - right + 2")
    sheet.to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def test_durations():
    assert [in_seconds(text) for text in ("90s", "1.5h", "1h 30min", "2d")] == [
        90,
        5400,
        5400,
        172800,
    ]
    for wrong in ("2", "soon", "0m", "-1h", "1h30"):
        with pytest.raises(StairwiseError, match=f"--time-limit {wrong}: give"):
            TrainingOptions.of(time_limit=wrong)
    with pytest.raises(StairwiseError, match="fixed study"):
        TrainingOptions.of(preset="paper", time_limit="2h")
