"""Two CPU processes on loopback. Run as a script, this file is one of them."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from stairwise._ordinal.methods import method_names
from stairwise.torch import OrdinalHead, StreamingKappa

LEVELS = [5, 2]


def halves():
    torch.manual_seed(0)
    ranks = torch.stack([torch.randint(count, (2, 20)) for count in LEVELS], -1)
    return torch.randn(2, 20, 3), ranks


def fresh_head(method):
    torch.manual_seed(1)
    return OrdinalHead(3, LEVELS, method, class_weights=[[1, 2, 3, 4, 5], [1, 2]])


def work(rank, store):
    distributed.init_process_group(
        "gloo", Path(store).as_uri(), timedelta(seconds=120), world_size=2, rank=rank
    )
    features, ranks = halves()
    for method in method_names():
        alone, shared = fresh_head(method), DistributedDataParallel(fresh_head(method))
        # A second step fails if the first left any parameter without a gradient.
        for _ in range(2):
            shared.module.loss(shared(features[rank]), ranks[rank]).backward()
            (sum(map(alone.loss, alone(features), ranks)) / 2).backward()
        for found, expected in zip(shared.parameters(), alone.parameters(), strict=True):
            torch.testing.assert_close(found.grad, expected.grad, rtol=1e-4, atol=1e-5)

    predicted = (ranks - (features[..., :2] > 0).long()).clamp(min=0)
    pooled, lopsided = StreamingKappa(LEVELS), StreamingKappa(LEVELS)
    pooled.update(predicted[rank], ranks[rank])
    if rank == 0:
        lopsided.update(predicted, ranks)
    found = [pooled.compute(), pooled.compute(), lopsided.compute()]
    distributed.destroy_process_group()
    whole = StreamingKappa(LEVELS)
    whole.update(predicted, ranks)
    assert found == [whole.compute()] * 3


@pytest.mark.slow
def test_gradients_and_kappa_equal_those_of_one_process(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    workers = [
        subprocess.Popen([sys.executable, __file__, rank, tmp_path / "store"], env=environment)
        for rank in "01"
    ]
    try:
        assert [worker.wait(timeout=240) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    work(int(sys.argv[1]), sys.argv[2])
