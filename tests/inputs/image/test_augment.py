import math

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import InterpolationMode, RandomResizedCrop
from torchvision.transforms.v2 import functional

from stairwise._inputs.image.augment import Augmentation, Draw, transform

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
