"""CONDOR's second experiment: handwritten digits as ten ordered levels."""

import numpy as np
import torch
from protocol import arguments, compare, cut
from torch import nn


def network():
    return nn.Sequential(
        nn.Conv2d(1, 64, 3), nn.ReLU(), nn.Conv2d(64, 32, 3), nn.ReLU(), nn.Flatten()
    )


if __name__ == "__main__":
    options = arguments(__doc__, data="mnist.npz").parse_args()
    with np.load(options.data / "mnist.npz") as arrays:
        train, test = (
            (
                torch.tensor(arrays[f"x_{part}"])[:, None] / 255,
                torch.tensor(arrays[f"y_{part}"]).long(),
            )
            for part in ("train", "test")
        )

    def split(seed):
        held_out = len(train[1]) // 12
        return *cut(*train, [len(train[1]) - held_out, held_out], seed), test

    compare(network, 32 * 24 * 24, 10, split, options, batch_size=128)
