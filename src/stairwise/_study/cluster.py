"""Run jobs: one after another in this process, or on the workers of a Dask cluster."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from stairwise import _progress
from stairwise._errors import StairwiseError, require
from stairwise._learners.base import Job
from stairwise._learners.running import describe_failure, run_job
from stairwise._options import RuntimeOptions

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
    from distributed import KilledWorker, as_completed

    threads = max(1, torch.get_num_threads() // runtime.workers) if runtime.workers else None
    failures: list[str] = []
    with _client(runtime) as client, _progress.task("Training", total) as advance:
        for wave in waves:
            # Jobs write files, so Dask must not take two calls for the same one.
            sent = {client.submit(_on_worker, job, threads, pure=False): job for job in wave}
            for future in as_completed(sent, loop=client.loop):
                job = sent[future]
                try:
                    failures += future.result()
                except KilledWorker:
                    failures += [describe_failure(job, each, WORKER_DIED) for each in job.methods]
                advance(job.trainings)
    return sorted(failures)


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
    # Local workers are numbered, and keep their number when they are restarted.
    name = get_worker().name
    return run_job(job, worker=name if isinstance(name, int) else 0)
