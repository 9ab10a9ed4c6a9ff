"""Fine-tuning from 2,000-pixel 16-bit files, beside bare steps and a plain DataLoader script.

Our figure is training images per second over whole epochs after the first, so it pays for
validation and the checkpoint too. The images are synthetic, and each is listed several times.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from harness import hardware, ratio
from PIL import Image
from timm.models._hub import save_for_hf
from torchvision.transforms import v2

import stairwise
from stairwise._demo import LEVELS, draw_phantoms
from stairwise._learners import network_loop
from stairwise._learners.finetune import FineTuner
from stairwise._learners.precision import mixed_precision

BATCH, EPOCHS = 32, 3
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def ours(sheet, folder, options):
    rows, done, ends = (sheet["split"] == "train").sum(), 0.0, []

    def listen(event):
        nonlocal done
        if event.task != FineTuner.task or not event.done:
            return
        # The first step of each epoch follows the last one's validation and checkpoint.
        if done * EPOCHS >= len(ends) - 1e-9:
            ends.append(time.perf_counter())
        done = event.done / event.total

    save_for_hf(timm.create_model(options.backbone), folder / "backbone", safe_serialization=True)
    stairwise.fit(
        sheet,
        root=folder,
        image="image",
        target="congestion",
        levels=LEVELS,
        group="patient",
        split="split",
        backbone=folder / "backbone",
        size=options.size,
        mode="finetune",
        epochs=EPOCHS,
        cache=folder / "cache",
        out=tempfile.mkdtemp(dir=folder),
        progress=listen,
    )
    return rows * (EPOCHS - 1) / (ends[EPOCHS] - ends[1])


def images_per_second(network, loss, batches, warm_up):
    """An ordinary training loop, in the same precision as ours."""
    network.to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), 5e-4, fused=True)
    for step, (images, labels) in enumerate(batches):
        if step == warm_up:
            torch.get_device_module(DEVICE).synchronize()
            began = time.perf_counter()
        with mixed_precision(DEVICE):
            outputs = network(images.to(DEVICE, non_blocking=True))
        loss(outputs.float(), labels.to(DEVICE, non_blocking=True)).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.get_device_module(DEVICE).synchronize()
    return (step + 1 - warm_up) * BATCH / (time.perf_counter() - began)


def bare(options):
    images = torch.rand(BATCH, 1, options.size, options.size, device=DEVICE)
    batch = images, torch.randint(5, (BATCH,), device=DEVICE)
    network = timm.create_model(options.backbone, in_chans=1, num_classes=5)
    return images_per_second(network, torch.nn.functional.cross_entropy, [batch] * 65, warm_up=5)


class Files(torch.utils.data.Dataset):
    def __init__(self, sheet, folder, size):
        self.paths = [folder / name for name in sheet["image"]]
        self.ranks = sheet["congestion"].map(LEVELS.index).tolist()
        self.vary = v2.Compose(
            [
                v2.RandomRotation(15, v2.InterpolationMode.BILINEAR),
                v2.RandomResizedCrop(size),
                v2.ColorJitter(brightness=0.4),
                v2.GaussianNoise(sigma=0.1 / 255),
            ]
        )

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        pixels = np.asarray(Image.open(self.paths[row]), dtype=np.float32) / 65535
        return self.vary(torch.from_numpy(pixels)[None]), self.ranks[row]


def plain(sheet, folder, options):
    from coral_pytorch.losses import corn_loss

    workers = os.cpu_count()
    files = Files(sheet.head(BATCH * workers * 5), folder, options.size)
    loader = torch.utils.data.DataLoader(files, BATCH, num_workers=workers)
    network = timm.create_model(options.backbone, in_chans=1, num_classes=4)
    return images_per_second(network, lambda z, y: corn_loss(z, y, 5), loader, warm_up=workers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--rows", type=int, default=2048, help="training rows per epoch")
    parser.add_argument("--compiled", action="store_true", help="also as a long training runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        drawn = draw_phantoms(folder, patients=40, size=2000, seed=0, bits=16)
        sheet = pd.read_csv(drawn, keep_default_na=False).query("congestion != ''")
        held_out = sheet["patient"].isin(sheet["patient"].unique()[:10])
        train = sheet[~held_out].sample(options.rows, replace=True, random_state=0)
        sheet = pd.concat([train.assign(split="train"), sheet[held_out].assign(split="val")])
        speeds = {"Fine-tuning": ours(sheet, folder, options)}
        steps, script = bare(options), plain(sheet, folder, options)
        if options.compiled:
            network_loop.COMPILE_FROM_STEPS = 0
            speeds["Fine-tuning, compiled"] = ours(sheet, folder, options)
    print(f"{hardware()}; {options.backbone} at {options.size} px")
    for name, speed in speeds.items():
        ratio(name, speed, "bare steps", steps, "images/s", "at least 0.9")
        ratio(name, speed, "plain script", script, "images/s", "at least 2")


if __name__ == "__main__":
    main()
