"""A training step and a frozen pass on the CPU, with and without each setting that stairwise makes.

PyTorch reads its settings once, so each timing has a process of its own. The settings take turns.
"""

import argparse
import statistics
import timeit
from contextlib import nullcontext

import timm
import torch
from harness import hardware, in_own_process

from stairwise._learners.precision import depthwise_in_float32, has_bfloat16, mixed_precision

BATCH, SIZE, CPU = 32, 224, torch.device("cpu")
OURS = {"OMP_WAIT_POLICY": "PASSIVE"}


def images_per_second(backbone, trains, exempt):
    network = timm.create_model(backbone).to(memory_format=torch.channels_last).train(trains)
    images = torch.rand(BATCH, 3, SIZE, SIZE).contiguous(memory_format=torch.channels_last)

    def step():
        with mixed_precision(CPU), depthwise_in_float32(network) if exempt else nullcontext():
            loss = network(images).float().square().mean()
        loss.backward()

    call = step if trains else torch.no_grad()(lambda: network(images))
    return BATCH / statistics.median(timeit.repeat(call, number=1, repeat=4)[1:])


def timed(backbone, trains, environment, exempt):
    return in_own_process(images_per_second, backbone, trains, exempt, **environment)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print(hardware())
    for work, backbone, trains in (
        ("Training", "convnext_atto", True),
        ("Frozen", "resnet50", False),
    ):
        settings = {
            "as stairwise does": (OURS, True),
            "without huge pages": (OURS | {"THP_MEM_ALLOC_ENABLE": "0"}, True),
            "with spinning threads": (OURS | {"OMP_WAIT_POLICY": "ACTIVE"}, True),
        }
        if trains and has_bfloat16(CPU):
            settings["with depthwise convolutions in bfloat16"] = (OURS, False)
        turns = [[timed(backbone, trains, *s) for s in settings.values()] for _ in range(rounds)]
        speeds = [statistics.median(each) for each in zip(*turns, strict=True)]
        for name, speed in zip(settings, speeds, strict=True):
            print(f"{work} {backbone}, {name}: {speed:.1f} images/s; ratio {speeds[0] / speed:.2f}")


if __name__ == "__main__":
    main()
