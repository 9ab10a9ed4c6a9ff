"""Run one job, in the same way in this process and on a cluster's worker."""

from __future__ import annotations

import threading
from dataclasses import replace

import torch

from stairwise import _progress
from stairwise._errors import TrainingError
from stairwise._learners.base import Failure, Job
from stairwise._networks.passes import choose_device
from stairwise._ordinal.methods import Method

OUT_OF_MEMORY = "it ran out of memory. Try a smaller --batch-size, --size or --backbone."

# Dropout draws from one generator per process, so a worker's threads must take turns.
_ONE_AT_A_TIME = threading.Lock()


def run_job(job: Job, worker: int = 0, advance: _progress.Advance = _progress.ignore) -> list[str]:
    """Save each method as soon as it is trained, and return a message for each that failed."""
    device = choose_device(job.runtime.device, worker=worker)
    gpus = [device.index] if device.type == "cuda" else []
    # A scheduler may send a job again after a worker has finished it.
    pending = [method for method in job.methods if not job.path(method).exists()]
    failures = []
    with _ONE_AT_A_TIME, torch.random.fork_rng(gpus), torch.cuda.device(gpus[0] if gpus else -1):
        try:
            if not job.methods:
                job.learner.prepare(job, device)
            if not pending:
                return []
            job = replace(job, methods=tuple(pending))
            for result in job.learner.fit(job, device, lambda done: advance(done * job.trainings)):
                if isinstance(result, Failure):
                    failures.append(describe_failure(job, *result))
                else:
                    result.save(job.path(result.method))
                pending.remove(result.method)
            return failures
        except TrainingError as error:
            reason = str(error)
        except (MemoryError, RuntimeError) as error:
            if not _is_out_of_memory(error):
                raise
            reason = OUT_OF_MEMORY
    if len(job.methods) <= 1:
        return [describe_failure(job, method, reason) for method in pending]
    # Alone, each method needs less memory, and one that still fails does not stop the others.
    for method in pending:
        failures += run_job(replace(job, methods=(method,)), worker, advance)
    return failures


def describe_failure(job: Job, method: Method, reason: str) -> str:
    fold = "" if job.member is None else f" in fold {job.member // job.repeats}"
    return f"{method.spec} on {job.folder.backbone} failed{fold}: {reason}"


def _is_out_of_memory(error: Exception) -> bool:
    """Only CUDA has an exception class for this. Other devices say it in the message."""
    message = str(error).lower()
    return (
        isinstance(error, MemoryError) or "out of memory" in message or "allocate memory" in message
    )
