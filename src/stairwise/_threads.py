"""How many CPU threads work, on a machine that other programs use too."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")

# Between their operations, more threads than this would mostly wait for the interpreter's lock.
MOST_SIDE_BY_SIDE = 4


@contextmanager
def within_quota() -> Iterator[None]:
    """Use no more threads than a container's CPU quota allows, unless the user set a number."""
    import joblib

    with _at_most(sys.maxsize if "OMP_NUM_THREADS" in os.environ else joblib.cpu_count()):
        yield


def side_by_side(
    work: Callable[[Any], Result], items: Sequence[Any], *, together: bool = True
) -> list[Result]:
    """Do independent pieces of work on a thread each, as far as PyTorch may use threads.

    Small operations gain nothing from being divided among threads. Undivided, they also give
    the same bits whatever runs beside them. Without `together`, the pieces take turns.
    """
    import torch

    threads = min(torch.get_num_threads(), len(items), MOST_SIDE_BY_SIDE)
    with _at_most(1):
        if threads <= 1 or not together:
            return list(map(work, items))
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return list(pool.map(work, items))


@contextmanager
def _at_most(threads: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    if before <= threads:
        yield
        return
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
