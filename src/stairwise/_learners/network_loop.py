"""Train a whole network, epoch by epoch, with a checkpoint after each."""

from __future__ import annotations

import copy
import importlib.util
import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from stairwise import _progress
from stairwise._cases.splits import Fold
from stairwise._errors import TrainingError
from stairwise._inputs.encoder import Encoder, Source
from stairwise._learners.base import Epoch
from stairwise._learners.deadline import Pace
from stairwise._learners.layers import Network
from stairwise._learners.optimization import (
    DIVERGED,
    class_weights,
    derive_seed,
    epoch_order,
    make_optimizer,
    set_rate,
)
from stairwise._learners.passes import apply, batches
from stairwise._learners.precision import depthwise_in_float32, has_bfloat16, mixed_precision
from stairwise._learners.tensors import prefixed, read_note, read_tensors, write_tensors
from stairwise._options.recipe import Recipe
from stairwise.torch._ops import TORCH

WARM_UP_STEPS = 3
# Grading is in float32, which takes about this many times as long as validating in bfloat16.
FULL_PRECISION = 2


class Step:
    """Call it with a batch's tensors. `total` sums each of the `heads` losses, on the device.

    At a batch of 32 a GPU would spend most of its time waiting for Python to launch kernels, so
    after a few ordinary steps the whole step is recorded and replayed. A network that makes the
    host wait cannot be recorded, nor can batches that change shape: they go on step by step.
    """

    def __init__(
        self,
        loss: Callable[..., Tensor],
        optimizer: torch.optim.Optimizer,
        device: torch.device,
        heads: int = 1,
    ) -> None:
        self.loss, self.optimizer, self.device = loss, optimizer, device
        self.total = torch.zeros(heads, device=device)
        self.recordable = device.type == "cuda"
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: list[Tensor] = []
        self.warmed = 0

    def __call__(self, *tensors: Tensor) -> None:
        if self.recordable:
            self.inputs = self.inputs or [tensor.clone() for tensor in tensors]
            self.recordable = [t.shape for t in tensors] == [t.shape for t in self.inputs]
        if not self.recordable:
            self._run(*tensors)
            return
        for fixed, tensor in zip(self.inputs, tensors, strict=True):
            fixed.copy_(tensor)
        if self.warmed < WARM_UP_STEPS:
            self._warm_up()
            return
        if self.graph is None:
            self.graph = torch.cuda.CUDAGraph()
            # Other threads are pinning the next batches meanwhile.
            with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                self._run(*self.inputs)
        self.graph.replay()

    def _run(self, *tensors: Tensor) -> None:
        with mixed_precision(self.device):
            loss = self.loss(*tensors)
        loss.mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.total += loss.detach()

    def _warm_up(self) -> None:
        """A real step on a side stream, as recording requires. The last is watched for waits."""
        self.warmed += 1
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            mode = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("warn" if self.warmed == WARM_UP_STEPS else "default")
            try:
                self._run(*self.inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.current_stream().wait_stream(side)
        self.recordable = not any("called a synchronizing" in str(w.message) for w in caught)


# Compiling takes a minute or two, so it pays only in a long training.
COMPILE_FROM_STEPS = 30_000


class _Branched(Network):
    """The first of some networks that share a backbone, with the others' heads beside its own."""

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(networks[0].backbone, networks[0].reducer, networks[0].heads)
        self.others = nn.ModuleList(each.heads for each in networks[1:])

    def read(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            features = self.reducer(features) if self.reducer else features
            return torch.cat([heads(features) for heads in (self.heads, *self.others)], dim=-1)


@dataclass
class _Checkpoint:
    """All that the next epoch depends on. It needs no random state, as each epoch seeds its own.

    `validated` is the moving average of the network, or else the network itself. A line of `curve`
    has an epoch's number, each head's training and validation loss, and the share of its steps.
    """

    network: Network
    validated: Network
    optimizer: torch.optim.Optimizer
    curve: list[list[float]] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)

    @property
    def done(self) -> int:
        return int(self.curve[-1][0]) if self.curve else 0

    @property
    def stale_epochs(self) -> int:
        """The epochs since the lowest validation loss."""
        losses = [np.mean(line[2::2]) for line in self.curve]
        return len(losses) - 1 - int(np.argmin(losses)) if losses else 0

    def save(self, path: Path) -> None:
        tensors = prefixed("network.", self.network.state_dict()) | prefixed("best.", self.best)
        if self.validated is not self.network:
            tensors |= prefixed("average.", self.validated.state_dict())
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= prefixed(f"optimizer.{index}.", moments)
        write_tensors(path, tensors, self.curve)

    def restore(self, path: Path) -> None:
        self.curve = read_note(path)
        # Windows cannot replace a file while tensors that are mapped from it are alive.
        self.best = {name: value.clone() for name, value in read_tensors(path, "best.").items()}
        if self.validated is not self.network:
            self.validated.load_state_dict(read_tensors(path, "average."))
        self.network.load_state_dict(read_tensors(path, "network."))
        parameters = list(self.network.parameters())
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in read_tensors(path, "optimizer.").items():
            index, name = key.split(".")
            # A fused optimiser pairs elements by their place in memory, so a moment must be
            # laid out as its parameter is: channels-last for a convolution.
            like = parameters[int(index)] if tensor.ndim else tensor
            moments.setdefault(int(index), {})[name] = torch.empty_like(like).copy_(tensor)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})


def train_networks(
    networks: Sequence[Network],
    source: Source,
    ranks: np.ndarray,
    fold: Fold,
    *,
    recipe: Recipe,
    seed: int,
    device: torch.device,
    checkpoint: Path,
    advance: _progress.Advance = _progress.ignore,
    end: float = math.inf,
    passes_after: float = 0,
) -> list[list[Epoch]]:
    """Train networks of one backbone in place, on the mean of their losses, and give their curves.

    They end at the last epoch or, where the recipe has a patience, at the best. Steps are skipped
    if there would be no time to grade `passes_after` cases before `end`, by `time.time`. The
    amounts given to `advance` add up to one.
    """
    on_gpu = device.type == "cuda"
    network, layouts = _Branched(networks).to(device), [each.heads.layout for each in networks]
    freeze_stem(network.backbone, recipe.stem)
    labels = torch.from_numpy(ranks).to(device)
    weights = class_weights(ranks[fold.train], layouts[0].num_levels, recipe.class_weight, device)
    batch_size = min(recipe.batch_size, len(fold.train))
    steps = math.ceil(len(fold.train) / batch_size)
    total = steps * recipe.epochs
    optimizer = make_optimizer(network.parameters(), recipe, device, capturable=on_gpu)
    state = _Checkpoint(network, copy.deepcopy(network) if recipe.averaging else network, optimizer)
    averages, currents = _float_tensors(state.validated), _float_tensors(network)
    if checkpoint.exists():
        state.restore(checkpoint)
        advance(state.done / recipe.epochs)

    def loss(outputs: Tensor, truth: Tensor) -> Tensor:
        with torch.autocast(device.type, enabled=False):
            by_head = zip(
                layouts, outputs[0].split([each.width for each in layouts], -1), strict=True
            )
            return torch.stack(
                [each.loss(TORCH, own, truth, class_weights=weights) for each, own in by_head]
            )

    compiled = should_compile(network, total, device)
    forward = torch.compile(network, dynamic=False) if compiled else network

    def training_loss(truth: Tensor, *batch: Tensor) -> Tensor:
        with depthwise_in_float32(network):
            return loss(forward(*batch), truth)

    step = Step(training_loss, state.optimizer, device, len(layouts))

    slower = FULL_PRECISION if has_bfloat16(device) else 1
    pace = Pace(end, slower * passes_after / len(fold.val))
    while state.done < recipe.epochs and state.stale_epochs < (recipe.patience or math.inf):
        epoch, share = pace.next_epoch(state.done, recipe.epochs, began := time.time())
        taken = math.ceil(share * steps)
        update_average = get_ema_multi_avg_fn(1 - 1 / max(recipe.averaging * total * share, 1))
        advance((epoch - state.done) / recipe.epochs)
        order = epoch_order(fold.train, steps, batch_size, derive_seed(seed, epoch))[:taken]
        truths = labels[torch.from_numpy(order).to(device)]
        generator = torch.Generator(device).manual_seed(derive_seed(seed, epoch, 1))
        torch.manual_seed(derive_seed(seed, epoch, 2))
        network.train()
        step.total.zero_()
        for index, batch in enumerate(batches(source, order, device)):
            set_rate(state.optimizer, recipe, (epoch * taken + index) / (taken * recipe.epochs))
            truth, batch = truths[index], network.backbone.augment(batch, generator)
            if recipe.swap:
                chosen = torch.rand(len(truth), generator=generator, device=device) < 0.5
                truth = _where(chosen, truth[:, list(recipe.swap)], truth)
                batch = tuple(map(partial(_where, chosen), network.backbone.mirror(batch), batch))
            step(truth, *batch)
            if recipe.averaging:
                update_average(averages, currents, None)
            advance(1 / (taken * recipe.epochs))

        train_losses, trained = (step.total / taken).tolist(), time.time()
        with mixed_precision(device):
            outputs = apply(state.validated, source, fold.val, device).to(device)
        losses = np.transpose([train_losses, loss(outputs, labels[fold.val]).tolist()])
        validating = time.time() - trained
        if not np.isfinite(losses).all():
            checkpoint.unlink(missing_ok=True)
            raise TrainingError(DIVERGED)
        state.curve.append([epoch + 1, *losses.ravel().tolist(), taken / steps])
        if recipe.patience and not state.stale_epochs:
            state.best = {
                name: value.clone() for name, value in state.validated.state_dict().items()
            }
        state.save(checkpoint)
        pace.add(taken / steps, time.time() - began - validating, validating)

    advance(1 - state.done / recipe.epochs)
    network.load_state_dict(state.best or state.validated.state_dict())
    return [
        [
            Epoch(int(line[0]), *line[1 + 2 * head :][:2], *line[1 + 2 * len(layouts) :])
            for line in state.curve
        ]
        for head in range(len(layouts))
    ]


def freeze_stem(encoder: nn.Module, share: float) -> None:
    """Hold the first layers, up to this share of the weights. They are few, but cost much time."""
    parameters = list(encoder.parameters())
    counts = np.cumsum([each.numel() for each in parameters])
    for parameter in parameters[: np.count_nonzero(counts <= share * counts[-1:].sum())]:
        parameter.requires_grad_(False)


def trial_step(encoder: Encoder, recipe: Recipe, device: torch.device) -> Callable[..., Tensor]:
    """Make a function of a batch that costs what a training step does, and spoils the encoder."""
    freeze_stem(encoder, recipe.stem)
    optimizer = make_optimizer(encoder.parameters(), recipe, device)
    generator, weights = torch.Generator(device), _float_tensors(encoder)
    averages = [each.clone() for each in weights]

    def step(*batch: Tensor) -> Tensor:
        with mixed_precision(device), depthwise_in_float32(encoder):
            loss = encoder(*encoder.augment(batch, generator)).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        get_ema_multi_avg_fn()(averages, weights, None)
        return loss.detach()

    return step


def should_compile(network: Network, steps: int, device: torch.device) -> bool:
    """Compiling for a GPU needs Triton, which PyTorch does not bring along on Windows."""
    pays = device.type == "cuda" and steps >= COMPILE_FROM_STEPS and network.backbone.compilable
    return pays and importlib.util.find_spec("triton") is not None


def _float_tensors(network: nn.Module) -> list[Tensor]:
    """List the weights and the statistics of batch normalisation, but no counters or indices."""
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def _where(chosen: Tensor, mirrored: Tensor, plain: Tensor) -> Tensor:
    return torch.where(chosen.view(-1, *[1] * (plain.ndim - 1)), mirrored, plain)
