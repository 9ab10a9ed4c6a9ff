"""Estimate what the pending jobs will cost, from a short trial on the device."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
import torch

from stairwise._inputs.encoder import Encoder, Source
from stairwise._learners.base import Job, Workload
from stairwise._learners.step import mixed_precision
from stairwise._networks.passes import choose_device
from stairwise._study.plan import Plan

# With fewer passes through an encoder than this, a trial takes longer than it is worth.
TRIAL_FROM_PASSES = 5000


def describe_work(plan: Plan, jobs: Sequence[Job], sources: Mapping[str, Source]) -> str:
    runtime = plan.options.runtime
    # A scheduler's workers may have devices that this machine lacks.
    device = choose_device("auto" if runtime.scheduler else runtime.device)
    seconds = disk = 0.0
    embedded = set()
    for (name, _), group in groupby(sorted(jobs, key=_learner_of), _learner_of):
        own, encoder = list(group), plan.final_backbone(name).encoder
        work = own[0].learner.workload(own, encoder, sources[name], device.type)
        seconds, disk = seconds + work.seconds, disk + work.disk
        # The learners on a frozen backbone share its one pass over the cases.
        is_repeated = not work.backward and name in embedded
        if not work.backward and work.passes:
            embedded.add(name)
        if not is_repeated and work.passes >= TRIAL_FROM_PASSES:
            per_pass = seconds_per_pass(encoder, sources[name], work, device)
            seconds += work.passes * per_pass / (runtime.workers or 1)
    count = sum(job.trainings for job in jobs)
    trainings = "1 training" if count == 1 else f"{count} trainings"
    may_stop_early = plan.options.mode == "finetune" and plan.resolved.get("patience")
    duration = f"{'up to about' if may_stop_early else 'about'} {_duration(seconds)}"
    if seconds <= 60:
        duration = "a minute or two"
    where = f"one device like this {device}" if runtime.scheduler else device
    size = f"{disk / 1e9:.1f} GB" if disk > 1e9 else f"{disk / 1e6:.0f} MB"
    return f"{trainings} to run: {duration} on {where}, with about {size} of disk."


def _learner_of(job: Job) -> tuple[str, str]:
    return job.folder.backbone, job.learner.name


def seconds_per_pass(
    encoder: Encoder, source: Source, work: Workload, device: torch.device
) -> float:
    """Time one batch, and return the seconds per case, or zero if the trial fails."""
    trial = copy.deepcopy(encoder).to(device).train(work.backward)
    rows = np.arange(min(source.rows, work.trial_batch))
    batch = [tensor.to(device) for tensor in source.take(rows)]
    times = []
    try:
        for _ in range(2 if device.type == "cpu" else 5):
            began = time.perf_counter()
            with torch.set_grad_enabled(work.backward), mixed_precision(device):
                total = trial(*batch).float().sum()
            if work.backward:
                total.backward()
            (total + 0).item()  # Reading a value waits for all that the device has queued.
            times.append(time.perf_counter() - began)
    except (MemoryError, RuntimeError):
        return 0.0  # The training will meet the same error, and report it with a remedy.
    return min(times) / len(rows)


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds / 60, 2):.0f} minutes"
