import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from scipy.stats import ks_2samp
from timm.models._hub import save_for_hf
from torchvision.transforms import InterpolationMode, RandomResizedCrop
from torchvision.transforms.v2 import functional

import stairwise
from stairwise._inputs.image.encoder import (
    Augmentation,
    Draw,
    ImageEncoder,
    pool_by_slices,
    transform,
)
from stairwise._inputs.image.input import ImageInput
from stairwise._inputs.image.trunks import first_convolution
from stairwise._inputs.image.values import ImageValues
from stairwise._options.recipe import Recipe


def backbone_of(name, mode="frozen", **options):
    images = ImageInput.of(**{"size": 64, "channels": 1} | options)
    unread = ImageValues(paths=[""] * 100, keys=[], facts=np.empty(0), displays=[])
    return images.backbone(str(name), unread, mode)


def start(name, **options):
    return backbone_of(name, **options).encoder


def whole_network(folder):
    return timm.create_model(f"local-dir:{folder}", checkpoint_path=f"{folder}/model.safetensors")


@pytest.mark.parametrize("weights", ["model.safetensors", "mine.safetensors"])
def test_a_pickle_beside_the_weights_is_never_opened(tiny_backbone, tmp_path, weights):
    folder = shutil.copytree(tiny_backbone, tmp_path / "copy")
    (folder / "model.safetensors").rename(folder / weights)
    for name in ("pytorch_model.bin", "model.pth"):
        (folder / name).write_bytes(b"never opened")
    found = first_convolution(start(folder)).weight
    assert torch.equal(found, first_convolution(whole_network(tiny_backbone)).weight)


def test_a_frozen_backbone_sees_repeated_grey_and_is_read_at_its_middle_stages(tiny_backbone):
    whole = whole_network(tiny_backbone).eval()
    grey = torch.rand(2, 1, 64, 64)
    mean, std = (torch.tensor(whole.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    maps = whole.forward_intermediates((grey.repeat(1, 3, 1, 1) - mean) / std, [2, 3])[1]
    expected = [
        torch.nn.functional.adaptive_avg_pool2d(m, grid).flatten(1) for m in maps for grid in (1, 4)
    ]
    torch.testing.assert_close(start(tiny_backbone)(grey), torch.cat(expected, 1))


def test_fine_tuning_on_grey_averages_the_first_layer(tiny_backbone):
    colour = start(tiny_backbone, mode="finetune", channels=3)
    grey = start(tiny_backbone, mode="finetune")
    averaged = first_convolution(colour).weight.mean(1, keepdim=True)
    torch.testing.assert_close(first_convolution(grey).weight, averaged)
    assert grey.mean.numel() == 1
    assert backbone_of(tiny_backbone, "finetune").recipe == Recipe(
        20, 32, 5e-4, 0.01, "adamw", "cosine", patience=None
    )


def test_the_width_comes_from_a_trial_pass(tmp_path):
    network = timm.create_model("mobilenetv3_small_050")
    save_for_hf(network, tmp_path, safe_serialization=True)
    assert network.num_features != 1024
    assert start(tmp_path, mode="finetune").width == 1024


@pytest.fixture
def tiny_vit(tmp_path):
    transformers = pytest.importorskip("transformers")
    shape = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
    config = transformers.ViTConfig(**shape, intermediate_size=16, image_size=32, patch_size=8)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessor().save_pretrained(tmp_path / "vit")
    return tmp_path / "vit"


@pytest.mark.parametrize("mode", ["frozen", "finetune"])
def test_a_transformers_folder_is_rebuilt_from_its_description_alone(tiny_vit, mode):
    backbone = start(tiny_vit, mode=mode)
    stored = json.dumps(backbone.config)
    assert str(tiny_vit.parent) not in stored
    again = ImageEncoder.restore(json.loads(stored), None)
    again.load_state_dict(backbone.state_dict())
    images = torch.rand(2, 1, 64, 64)
    torch.testing.assert_close(again(images), backbone(images))
    assert backbone.width == (2 * 17 * 16 if mode == "frozen" else 16)
    assert backbone_of(tiny_vit, mode).recipe.lr == (2e-3 if mode == "frozen" else 5e-5)


def test_one_channel_can_answer_as_the_pretrained_network_does_to_grey(tiny_vit):
    colour, grey = (start(tiny_vit, mode="finetune", channels=count) for count in (3, 1))
    images = torch.rand(2, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    expected = colour(images.repeat(1, 3, 1, 1))
    assert not torch.allclose(grey(images), expected, atol=1e-3)
    for encoder in (colour, grey, grey):
        encoder.keep_response()
        found = encoder(images.repeat(1, encoder.config["channels"], 1, 1))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("width", "rate"), [(64, 5e-4), (320, 4e-4), (768, 1.7e-4)])
def test_a_wider_convnext_gets_a_lower_rate(tmp_path, width, rate):
    shape = {"depths": [1, 1, 1, 1], "dims": [8, 8, 8, width]}
    network = timm.create_model("convnext_atto", **shape)
    save_for_hf(network, tmp_path, model_args=shape, safe_serialization=True)
    assert backbone_of(tmp_path, "finetune").refinements == {"lr": rate, "stem": 0.015}


def test_weights_that_cannot_be_had_are_never_made_up(tiny_vit, tmp_path):
    with pytest.raises(stairwise.StairwiseError, match="no such timm model"):
        start("resnet19")
    (tmp_path / "pytorch_model.bin").write_bytes(b"never opened")
    with pytest.raises(stairwise.StairwiseError, match=r"no \.safetensors"):
        start(tmp_path)
    config = json.loads((tiny_vit / "config.json").read_text())
    (tiny_vit / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 5}))
    with pytest.raises(stairwise.StairwiseError, match="weights are missing"):
        start(tiny_vit)


def test_with_no_network_the_message_says_what_to_do(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(stairwise.StairwiseError, match="pass it as --backbone"):
        start("resnet26t")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rate", "mode"),
    [
        (None, 2e-3, "frozen"),
        (None, 5e-4, "finetune"),
        ("resnet50", 2e-3, "frozen"),
        ("resnet50", 1e-3, "finetune"),
        ("google/vit-base-patch16-224", 5e-5, "finetune"),
    ],
)
def test_the_default_and_the_papers_backbones_load_pretrained_and_train(
    name, rate, mode, phantom_sheet, image_options, tmp_path, no_report
):
    if name is None:
        try:
            hf_hub_download("timm/resnet50.tv_in1k", "model.safetensors")
        except OSError:
            pytest.skip("the default weights cannot be downloaded")
    sheet = pd.read_csv(phantom_sheet, keep_default_na=False).head(40)
    sheet["split"] = (
        sheet.groupby("patient").ngroup().mod(4).map({0: "test", 1: "val"}).fillna("train")
    )
    options = image_options | {"backbone": name, "mode": mode, "epochs": 6, "split": "split"}
    if mode == "finetune":  # An epoch is one step here, whose gain other crops would hide.
        options |= {"crop": 1.0, "aspect": 1.0, "rotation": 0, "brightness": 0}
    study = stairwise.compare(
        sheet, root=phantom_sheet.parent, methods="condor", out=tmp_path / "s", **options
    )
    first, *_, last = study.table("curves")["train_loss"]
    assert last < first
    assert study._saved.options.training.lr == {name or "resnet50.tv_in1k": rate}
    graded = stairwise.predict(tmp_path / "s" / "model", sheet, root=phantom_sheet.parent)
    assert graded["congestion_predicted"].notna().all()


@pytest.mark.parametrize("shape", [(14, 14), (7, 7), (5, 9), (8, 8), (4, 3)])
def test_the_pooling_for_apple_gpus_equals_adaptive_pooling(shape):
    maps = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.adaptive_avg_pool2d(maps, 4)
    torch.testing.assert_close(pool_by_slices(maps, 4), expected)


PAPER = Augmentation(15, 4 / 3, 0.08, 0.4, 0.1 / 255, flip=False)


def generator():
    return torch.Generator().manual_seed(0)


def smooth_images(count, side):
    coarse = torch.rand(count, 1, 6, 6, generator=generator())
    images = torch.nn.functional.interpolate(coarse, side, mode="bicubic").clamp(0, 1)
    fade = torch.hann_window(side, periodic=False)
    return images * fade * fade[:, None]


def test_each_image_gets_what_torchvision_makes_of_its_own_settings():
    settings = [
        (12, 8, 20, 64, 48, False, 1.3),
        (-15, 30, 4, 40, 52, True, 0.7),
        (0, 0, 0, 96, 96, False, 1),
    ]
    images = smooth_images(3, 96)
    angle, left, top, width, height, mirrored, brightness = map(
        torch.tensor, zip(*settings, strict=True)
    )
    draw = Draw(
        angle * math.pi / 180, left / 96, top / 96, width / 96, height / 96, mirrored, brightness
    )
    for image, ours, own in zip(images, transform(images, draw, 48), settings, strict=True):
        degrees, x, y, w, h, mirror, bright = own
        theirs = functional.rotate(image, degrees, InterpolationMode.BILINEAR)
        theirs = functional.resized_crop(theirs, y, x, h, w, [48, 48], antialias=False)
        theirs = functional.adjust_brightness(theirs.flip(-1) if mirror else theirs, bright)
        torch.testing.assert_close(ours, theirs, atol=5e-3, rtol=0)


def test_crops_are_distributed_as_torchvisions():
    torch.manual_seed(0)
    image = torch.empty(1, 1000, 1000)
    theirs = [RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1500)]
    draw = PAPER.draw(5000, generator())
    ours = (draw.top, draw.left, draw.height, draw.width)
    for mine, reference in zip(ours, np.array(theirs).T / 1000, strict=True):
        assert ks_2samp(mine, reference).pvalue > 0.01
    assert draw.angle.abs().max() == pytest.approx(math.radians(15), rel=0.01)
    assert [draw.brightness.min(), draw.brightness.max()] == pytest.approx([0.6, 1.4], abs=0.01)


def test_left_stays_left_unless_flipping_is_asked_for():
    assert not PAPER.draw(1000, generator()).mirrored.any()
    flipped = Augmentation(0, 1, 1, 0, 0, flip=True).draw(1000, generator()).mirrored
    assert 450 < flipped.sum() < 550


def test_with_all_else_off_only_the_noise_is_left():
    images = smooth_images(4, 32)
    noise = Augmentation(0, 1, 1, 0, 0.01, flip=False)(images, 32, generator()) - images
    assert noise.std() == pytest.approx(0.01, rel=0.05)
