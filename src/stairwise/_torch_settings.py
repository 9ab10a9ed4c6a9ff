"""The environment variables that PyTorch reads once, as it starts. The user's own values hold.

By default, OpenMP's threads spin while they wait for each other. When other programs hold the
cores, each small operation then waits for a thread that is not running, and training crawls.

A network's large tensors are mapped anew for every batch, at the cost of a fault for each page.
Linux's huge pages are 512 times fewer.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

# PyTorch warns if it asks for huge pages from a kernel that has none.
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")


def set_for_process() -> None:
    """Set them for this process and its children. Only the command line may do that."""
    os.environ.update(_unset())


def load_torch() -> None:
    """Import PyTorch with them, unless it is loaded, and leave the host's environment as it was."""
    if "torch" in sys.modules:
        return
    os.environ.update(settings := _unset())
    try:
        import torch

        torch.get_num_threads()
        torch.empty(1)
    finally:
        for name in settings:
            del os.environ[name]


def _unset() -> dict[str, str]:
    settings = {"OMP_WAIT_POLICY": "PASSIVE"}
    if HUGE_PAGES.is_dir():
        settings["THP_MEM_ALLOC_ENABLE"] = "1"
    return {name: value for name, value in settings.items() if name not in os.environ}
