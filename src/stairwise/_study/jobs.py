"""Jobs: plain functions from settings to files, the same here and on a cluster's worker."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from stairwise import _progress
from stairwise._cohort.splits import Partition
from stairwise._errors import TrainingError
from stairwise._inputs.base import Inputs
from stairwise._inputs.encoder import Backbone, NeckShape, Recipe
from stairwise._inputs.registry import restore_backbone
from stairwise._learners.head_loop import train_heads
from stairwise._learners.network_loop import train_network
from stairwise._learners.optimization import Epoch, derive_seed
from stairwise._networks.heads import StackedHeads
from stairwise._networks.network import Network
from stairwise._networks.passes import apply, choose_device
from stairwise._networks.tensors import prefixed, read_note, read_tensors, write_tensors
from stairwise._options import Settings
from stairwise._ordinal.methods import Layout
from stairwise._study.embed import embed, fitted_reducer, reduced
from stairwise._study.workspace import Workspace

NO_NECK = NeckShape(hidden=(), dropout=0.0)
OUT_OF_MEMORY = "it ran out of memory. Try a smaller --batch-size, --size or --backbone."

# Dropout draws from the process's one generator, so a worker's threads must take turns.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Start:
    """The backbone that trainings begin from. It is read from the study folder, not the hub."""

    name: str
    path: Path
    recipe: Recipe
    neck: NeckShape | None
    module: nn.Module | None

    def backbone(self, settings: Settings) -> Backbone:
        backbone = restore_backbone(settings.kind, read_note(self.path), self.module)
        backbone.load_state_dict(read_tensors(self.path))
        return backbone


@dataclass(frozen=True)
class Job:
    """One fine-tuning (`member` says which fold and repeat), or a batch of small heads.

    A batch with no layouts only fills the cache of embeddings.
    """

    workspace: Workspace
    settings: Settings
    inputs: Inputs
    ranks: np.ndarray
    start: Start
    partition: Partition
    layouts: tuple[Layout, ...]
    member: int | None = None

    @property
    def trainings(self) -> int:
        members = len(self.partition.folds) * self.settings.repeats
        return len(self.layouts) * (members if self.member is None else 1)

    def path(self, layout: Layout) -> Path:
        spec, outer = layout.method.spec, self.partition.outer
        return self.workspace.trained(self.start.name, spec, outer, self.member)

    def failed(self, layout: Layout, why: str) -> str:
        fold = "" if self.member is None else f" in fold {self.member // self.settings.repeats}"
        return f"{layout.method.spec} on {self.start.name} failed{fold}: {why}"


def run_job(
    job: Job, *, worker: int = 0, advance: _progress.Advance = _progress.ignore
) -> list[str]:
    """Write the job's files, and return a message for each method that failed."""
    device = choose_device(job.settings.device, worker=worker)
    gpus = [device.index] if device.type == "cuda" else []
    with _ONE_AT_A_TIME, torch.random.fork_rng(gpus), torch.cuda.device(gpus[0] if gpus else -1):
        try:
            if job.member is None:
                return _train_heads(job, device, advance)
            _fine_tune(job, job.member, device, advance)
            return []
        except TrainingError as error:
            why = str(error)
        except (MemoryError, RuntimeError) as error:
            # Only CUDA has an exception of its own for this.
            said = str(error).lower()
            if isinstance(error, RuntimeError) and not (
                "out of memory" in said or "allocate memory" in said
            ):
                raise
            why = OUT_OF_MEMORY
    if len(job.layouts) > 1:
        # One by one they need less, and the one that still fails takes no other with it.
        alone = [replace(job, layouts=(layout,)) for layout in job.layouts]
        return [found for one in alone for found in run_job(one, worker=worker, advance=advance)]
    return [job.failed(layout, why) for layout in job.layouts]


def _train_heads(job: Job, device: torch.device, advance: _progress.Advance) -> list[str]:
    settings, partition, neck = job.settings, job.partition, job.start.neck or NO_NECK
    backbone = job.start.backbone(settings)
    source = backbone.prepare(job.inputs, settings.cache)
    embeddings = embed(backbone, source, settings.cache, device)
    if not job.layouts:
        return []
    reducer = None
    if neck.components:
        path = job.workspace.reducer(job.start.name, partition.outer)
        reducer = fitted_reducer(embeddings, partition.fitting, neck.components, path)
    features = reduced(embeddings, source.rows, reducer, backbone.width).to(device)
    results = train_heads(
        features,
        job.ranks,
        partition.folds,
        job.layouts,
        neck=neck,
        recipe=job.start.recipe,
        seed=settings.seed,
        repeats=settings.repeats,
        class_weight=settings.class_weight,
        advance=lambda methods: advance(methods * job.trainings / len(job.layouts)),
    )
    failures = []
    for layout, result in zip(job.layouts, results, strict=True):
        if result.failure:
            failures.append(job.failed(layout, result.failure))
            continue
        outputs = torch.cat([result.heads(part) for part in features.split(4096)], dim=1).cpu()
        val_rows = [fold.val for fold in partition.folds for _ in range(settings.repeats)]
        val = [outputs[member, rows] for member, rows in enumerate(val_rows)]
        _save(job.path(layout), result.heads, val, outputs[:, partition.test], result.curves)
    return failures


def _fine_tune(job: Job, member: int, device: torch.device, advance: _progress.Advance) -> None:
    settings, (layout,) = job.settings, job.layouts
    path = job.path(layout)
    if path.exists():  # A scheduler may send a task again after its worker has finished it.
        return
    number, repeat = divmod(member, settings.repeats)
    fold, seed = job.partition.folds[number], derive_seed(settings.seed, number, repeat)
    backbone = job.start.backbone(settings)
    source = backbone.prepare(job.inputs, settings.cache)
    network = Network(backbone, None, StackedHeads(1, backbone.width, NO_NECK, layout))
    network.heads.initialise([seed])
    checkpoint = path.with_suffix(".epoch")
    curve = train_network(
        network,
        source,
        job.ranks,
        fold,
        recipe=job.start.recipe,
        seed=seed,
        device=device,
        checkpoint=checkpoint,
        class_weight=settings.class_weight,
        advance=advance,
    )
    outputs = apply(network, source, np.concatenate([fold.val, job.partition.test]), device)
    _save(path, network, [outputs[0, : len(fold.val)]], outputs[:, len(fold.val) :], [curve])
    checkpoint.unlink(missing_ok=True)


def _save(
    path: Path, trained: nn.Module, val: list[Tensor], test: Tensor, curves: list[list[Epoch]]
) -> None:
    outputs = {f"val.{member}": tensor for member, tensor in enumerate(val)} | {"test": test}
    tensors = prefixed("weights.", trained.state_dict()) | prefixed("outputs.", outputs)
    write_tensors(path, tensors, curves)
