"""What the pending work will cost, from a short trial on the device."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from stairwise._inputs.encoder import Backbone, Source
from stairwise._learners.step import mixed_precision
from stairwise._networks.passes import choose_device
from stairwise._study.embed import embedding_cache
from stairwise._study.jobs import Job
from stairwise._study.plan import Plan

# With fewer rows to pass through a backbone than this, a trial takes longer than it is worth.
TRIAL_FROM_ROWS = 5000
# Small heads on two cores, per row, training and target, until early stopping.
HEAD_SECONDS = 4e-5


def describe_work(plan: Plan, jobs: Sequence[Job], sources: Mapping[str, Source]) -> str:
    settings = plan.settings
    # A scheduler's workers may have devices that this machine lacks.
    device = choose_device("auto" if settings.scheduler else settings.device)
    seconds = disk = 0.0
    for name, source in sources.items():
        own = [job for job in jobs if job.start.name == name]
        if not own:
            continue
        backbone = plan.final_backbone(name)
        weights = sum(tensor.nbytes for tensor in backbone.state_dict().values())
        trainings = sum(job.trainings for job in own)
        fold = own[0].partition.folds[0]
        if backbone.neck:
            store = embedding_cache(backbone, settings.cache, device)
            rows = len(store.missing(source.keys)) if source.keys else 0
            seconds += trainings * len(fold.train) * len(plan.dataset.scales) * HEAD_SECONDS
            disk += 2 * weights + 4 * rows * backbone.width + 200_000 * trainings
        else:
            rows = trainings * backbone.recipe.epochs * (len(fold.train) + len(fold.val) // 3)
            # Beside the trainings: the start, a checkpoint with its optimiser, and the model.
            disk += weights * (trainings + 4 + len(own[0].partition.folds) * settings.repeats)
        if rows >= TRIAL_FROM_ROWS:
            seconds += rows * _seconds_per_row(backbone, source, device) / (settings.workers or 1)
    count = sum(job.trainings for job in jobs)
    bound = "up to about" if settings.mode == "finetune" and settings.patience else "about"
    lasting = f"{bound} {_duration(seconds)}" if seconds > 60 else "a minute or two"
    lasting += f" on {'one device like this ' if settings.scheduler else ''}{device}"
    size = f"{disk / 1e9:.1f} GB" if disk > 1e9 else f"{disk / 1e6:.0f} MB"
    return f"{count} training{'s' * (count != 1)} to run: {lasting}, with about {size} of disk."


def _seconds_per_row(backbone: Backbone, source: Source, device: torch.device) -> float:
    training = backbone.neck is None
    trial = copy.deepcopy(backbone).to(device).train(training)
    rows = np.arange(min(source.rows, backbone.recipe.batch_size if training else 16))
    batch = [tensor.to(device) for tensor in source.take(rows)]
    times = []
    try:
        for _ in range(2 if device.type == "cpu" else 5):
            began = time.perf_counter()
            with torch.set_grad_enabled(training), mixed_precision(device):
                total = trial(*batch).float().sum()
            if training:
                total.backward()
            (total + 0).item()  # Reading a value waits for all that the device has queued.
            times.append(time.perf_counter() - began)
    except (MemoryError, RuntimeError):
        return 0.0  # The training itself will meet this, and report it with a remedy.
    return min(times) / len(rows)


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds / 60, 2):.0f} minutes"
