"""Run jobs: one after another in this process, or on the workers of a Dask cluster."""

from __future__ import annotations

import logging
import queue
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from stairwise import _progress
from stairwise._errors import StairwiseError, TrainingError, require
from stairwise._learners.base import Job
from stairwise._learners.running import describe_failure, run_job
from stairwise._options import RuntimeOptions

log = logging.getLogger("stairwise")

CHECK_SECONDS, VISIBLE_SECONDS = 60.0, 65.0
NO_WORKERS = (
    "The cluster has no workers. Tasks waiting: %d. If its jobs have expired, start new ones, or "
    "interrupt this command: finished work is kept."
)
SCHEDULER_LOST = (
    "The Dask scheduler has stopped, or cancelled the work. Run the same command again: finished "
    "work is kept."
)
WORKER_DIED = "its workers kept dying, most likely for want of memory. Try a smaller --batch-size."


def run_jobs(jobs: Sequence[Job], runtime: RuntimeOptions) -> list[str]:
    """Run all jobs, the preparations first, and return the failures."""
    waves = [[job for job in jobs if not job.methods], [job for job in jobs if job.methods]]
    total = sum(job.trainings for job in jobs)
    if not jobs or not (runtime.workers or runtime.scheduler):
        for job in waves[0]:
            run_job(job)
        with _progress.task("Training", total) as advance:
            return [failure for job in waves[1] for failure in run_job(job, advance=advance)]

    require("distributed", extra="cluster", purpose="--workers or --scheduler")
    threads = max(1, torch.get_num_threads() // runtime.workers) if runtime.workers else None
    failures: list[str] = []
    with _client(runtime) as client, _progress.task("Training", total) as advance:
        for wave in waves:
            for job, outcome in _outcomes(client, wave, threads):
                if outcome is None:
                    outcome = [describe_failure(job, each, WORKER_DIED) for each in job.methods]
                elif not outcome:
                    _await_files([job.path(method) for method in job.methods])
                failures += outcome
                advance(job.trainings)
    return sorted(failures)


def _outcomes(
    client: Any, jobs: Sequence[Job], threads: int | None
) -> Iterator[tuple[Job, list[str] | None]]:
    """Yield each job as it ends, with its failures, or with None if it kills its workers."""
    from distributed import KilledWorker

    # Jobs write files, so Dask must not take two calls for the same one.
    sent = {client.submit(_on_worker, job, threads, pure=False): job for job in jobs}
    suspects = []
    for future in _as_completed(client, set(sent)):
        try:
            yield sent[future], future.result()
        except KilledWorker:
            suspects.append(sent[future])
        except CancelledError:
            raise TrainingError(SCHEDULER_LOST) from None
    # Dask blames a death on every task that was assigned to the worker, even those that were
    # waiting. So each is tried alone before it counts as the cause.
    for job in suspects:
        yield from _outcomes(client, [job], threads) if len(jobs) > 1 else [(job, None)]


def _as_completed(client: Any, futures: set[Any]) -> Iterator[Any]:
    """Yield futures as they end, and say so regularly while the cluster has no worker."""
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    while futures:
        try:
            future = ended.get(timeout=CHECK_SECONDS)
        except queue.Empty:
            if client.status != "running":
                raise TrainingError(SCHEDULER_LOST) from None
            if not client.nthreads():
                log.warning(NO_WORKERS, len(futures))
            continue
        futures.remove(future)
        yield future


def _await_files(paths: Sequence[Path]) -> None:
    """Wait for a worker's files. NFS may report a new file as absent for up to a minute."""
    deadline = time.monotonic() + VISIBLE_SECONDS
    while not all(map(Path.exists, paths)) and time.monotonic() < deadline:
        time.sleep(0.2)


@contextmanager
def _client(runtime: RuntimeOptions) -> Iterator[Any]:
    from distributed import Client, LocalCluster

    if runtime.scheduler:
        try:
            client = Client(runtime.scheduler, set_as_default=False)
        except (OSError, ValueError) as error:
            raise StairwiseError(
                f"No Dask scheduler answers at {runtime.scheduler}: {error}. Check --scheduler."
            ) from None
        with client:
            yield client
        return
    with (
        LocalCluster(
            n_workers=runtime.workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            memory_limit=None,  # Dask would count the mapped image cache against a limit.
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def _on_worker(job: Job, threads: int | None) -> list[str]:
    from distributed import get_worker

    if not job.encoder_file.exists():
        raise StairwiseError(
            f"A worker cannot see {job.folder.trainings.parent}. Put --out, --cache and the data "
            "in folders that have the same path on every machine."
        )
    if threads:
        torch.set_num_threads(threads)
    # Local workers are numbered, and keep their number when they are restarted. Other clusters
    # show each worker its own GPU first, whatever its name.
    return run_job(job, worker=get_worker().name if job.runtime.workers else 0)
