"""CPU threads on a machine that other programs use too.

By default, OpenMP's threads spin while they wait for each other. When other programs hold the
cores, each small operation then waits for a thread that is not running, and training crawls.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")

_POLICY = "OMP_WAIT_POLICY"
_loaded_passively = False


def wait_passively() -> None:
    """Set the policy of this process and its children. Only the command line may do that."""
    os.environ.setdefault(_POLICY, "PASSIVE")


def load_torch() -> None:
    """Import PyTorch with passive waiting, unless it is loaded or the user has chosen a policy."""
    global _loaded_passively
    if "torch" in sys.modules or _POLICY in os.environ:
        return
    # OpenMP reads the variable once, as it starts, so the host's environment can be restored.
    os.environ[_POLICY] = "PASSIVE"
    try:
        import torch

        torch.get_num_threads()
        _loaded_passively = True
    finally:
        del os.environ[_POLICY]


@contextmanager
def within_quota() -> Iterator[None]:
    """Use no more threads than a container's CPU quota allows, unless the user set a number."""
    import joblib

    with _at_most(sys.maxsize if "OMP_NUM_THREADS" in os.environ else joblib.cpu_count()):
        yield


def small_steps(loop: Callable[Arguments, Iterator[Item]]) -> Callable[Arguments, Iterator[Item]]:
    """Run a generator of many small operations on one thread, if waiting threads would spin."""

    @functools.wraps(loop)
    def limited(*arguments: Arguments.args, **options: Arguments.kwargs) -> Iterator[Item]:
        spins = not _loaded_passively and _POLICY not in os.environ
        with _at_most(1 if spins else sys.maxsize):
            yield from loop(*arguments, **options)

    return limited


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
