"""CONDOR's first experiment: the quadrant of a synthetic point, counted anticlockwise."""

import torch
from protocol import arguments, compare, cut
from torch import nn


def network():
    return nn.Sequential(nn.Linear(2, 10), nn.ReLU(), nn.Linear(10, 10), nn.ReLU())


def split(seed):
    points = torch.randn(1000, 2, generator=torch.Generator().manual_seed(seed))
    left, below = (points < 0).T
    return cut(points, 2 * below + (left != below), [720, 180, 100], seed)


if __name__ == "__main__":
    compare(network, 10, 4, split, arguments(__doc__).parse_args())
