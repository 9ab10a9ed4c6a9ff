"""A whole frozen study of knee-kl, beside one bare pass of the stages that it uses."""

import tempfile
import time

import numpy as np
import pandas as pd
import timm
import torch
from harness import command, hardware, in_own_process, knee_folder, ratio
from PIL import Image

# The study sizes its batches for the processor, so the bare pass gets the faster of these.
BATCH_SIZES = (8, 32)
# The bare pass is timed on one image in so many, and scaled to all.
EVERY = 8


def bare_pass(folder):
    names = pd.read_csv(folder / "labels.csv")["image"][::EVERY]
    grey = torch.from_numpy(np.stack([np.asarray(Image.open(folder / name)) for name in names]))
    images = (grey[:, None] / 255).expand(-1, 3, -1, -1)
    images = images.contiguous(memory_format=torch.channels_last)
    # A frozen study reads the two stages before the last, and never runs the last.
    network = timm.create_model("resnet18", pretrained=True, features_only=True, out_indices=(2, 3))
    network.eval()
    network.to(memory_format=torch.channels_last)
    return EVERY * min(timed_pass(network, images, size) for size in BATCH_SIZES)


@torch.inference_mode()
def timed_pass(network, images, size):
    network(images[:size])
    began = time.perf_counter()
    for batch in images.split(size):
        network(batch)
    return time.perf_counter() - began


def main():
    folder = knee_folder(__doc__)
    before = in_own_process(bare_pass, folder)
    study = [folder / "labels.csv", "--image=image", "--target=kl", "--group=patient"]
    study += ["--backbone=resnet18", "--size=128", "--device=cpu"]
    with tempfile.TemporaryDirectory() as scratch:
        study += [f"--cache={scratch}/cache", f"--out={scratch}/study"]
        cold, again = (command("compare", *study)[0] for _ in range(2))
    # A shared machine's speed drifts, so the bare pass is timed on both sides of the studies.
    bare = (before + in_own_process(bare_pass, folder)) / 2
    print(hardware())
    ratio("Frozen study, cold cache", cold, "bare pass", bare, "s", "at most 2.0, aim 1.2")
    ratio("The same study again", again, "bare pass", bare, "s", "at most 0.2, aim 0.1")


if __name__ == "__main__":
    main()
