"""Time the CONDOR and CORAL losses, forward and backward from integer labels, beside their peers.

    python benchmarks/losses.py [--device cuda] [--seconds 1.0] [--scale 100]

The peers are used as their tutorials show: labels are expanded on the CPU by
`levels_from_labelbatch`, and there is one call for each target. "ready" is the same peer with
that expansion done beforehand, outside the timing. `cross_entropy` takes all targets in one call.
"""

import argparse
import itertools
import statistics
import time

import condor_pytorch
import torch
from coral_pytorch.dataset import levels_from_labelbatch
from coral_pytorch.losses import coral_loss
from torch.nn.functional import cross_entropy

from stairwise.torch import OrdinalLoss

PEERS = {
    "condor": (condor_pytorch.CondorOrdinalCrossEntropy, condor_pytorch.levels_from_labelbatch),
    "coral": (coral_loss, levels_from_labelbatch),
}
HEADINGS = (
    *("method", "K", "batch", "targets", "ours, µs", "peer, µs", "cross_entropy, µs"),
    *("peer / ours", "ready peer / ours", "ours / cross_entropy"),
)
ROUNDS = 5


def contenders(method, num_levels, batch, targets, *, device, scale):
    """Functions that each do one forward and backward pass."""
    labels = torch.randint(num_levels, (batch, targets))
    ranks = labels.to(device)

    def logits(*shape):
        return (scale * torch.randn(shape, device=device)).requires_grad_()

    joint = logits(batch, targets * (num_levels - 1))
    separate = [logits(batch, num_levels - 1) for _ in range(targets)]
    categorical, flat = logits(batch * targets, num_levels), ranks.flatten()
    criterion = OrdinalLoss([num_levels] * targets, method).to(device)
    peer_loss, expand = PEERS[method]

    def expanded():
        return [expand(column, num_levels).to(device) for column in labels.T]

    def peer(levels):
        first, *others = map(peer_loss, separate, levels)
        return torch.autograd.grad(sum(others, first), separate)

    ready = expanded()
    return {
        "ours": lambda: torch.autograd.grad(criterion(joint, ranks), joint),
        "peer": lambda: peer(expanded()),
        "ready": lambda: peer(ready),
        "cross_entropy": lambda: torch.autograd.grad(cross_entropy(categorical, flat), categorical),
    }


def median_microseconds(steps, *, device, seconds):
    """The contenders take turns, so that a busy spell of the machine slows them alike."""
    times = {name: [] for name in steps}
    for step in steps.values():
        step()
    for _, (name, step) in itertools.product(range(ROUNDS), steps.items()):
        now = time.perf_counter()
        deadline = now + seconds / ROUNDS / len(steps)
        while now < deadline:
            start = time.perf_counter()
            step()
            torch.get_device_module(device).synchronize()
            now = time.perf_counter()
            times[name].append(now - start)
    return {name: 1e6 * statistics.median(values) for name, values in times.items()}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=1.0, help="the time for each line")
    parser.add_argument("--scale", type=float, default=3.0, help="the SD of the logits")
    parser.add_argument("--levels", type=int, nargs="+", default=[5, 100])
    parser.add_argument("--batches", type=int, nargs="+", default=[256, 4096])
    options = parser.parse_args(argv)
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__}, {options.device}, {torch.get_num_threads()} threads\n")
    print("| " + " | ".join(HEADINGS) + " |")
    print("|---" + "|--:" * (len(HEADINGS) - 1) + "|")
    for case in itertools.product(PEERS, options.levels, options.batches, (1, 7)):
        steps = contenders(*case, device=options.device, scale=options.scale)
        took = median_microseconds(steps, device=options.device, seconds=options.seconds)
        ours, peer, ready, plain = took.values()
        cells = [
            *map(str, case),
            *(f"{value:,.0f}" for value in (ours, peer, plain)),
            *(f"{ratio:.1f}" for ratio in (peer / ours, ready / ours, ours / plain)),
        ]
        padded = (cell.rjust(len(heading)) for cell, heading in zip(cells, HEADINGS, strict=True))
        print("| " + " | ".join(padded) + " |", flush=True)


if __name__ == "__main__":
    main()
