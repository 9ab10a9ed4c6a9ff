"""See an encoder's features during a pass that is made anyway, so that none is made twice."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from torch import Tensor, nn

# The positions of the batch that is on its way to the encoder. Each thread has its own.
_awaited: ContextVar[np.ndarray | None] = ContextVar("awaited", default=None)
_watchers: ContextVar[tuple[object, ...]] = ContextVar("watchers", default=())


def announce_batch(positions: np.ndarray) -> None:
    _awaited.set(positions)


@contextmanager
def watching(encoder: nn.Module, receive: Callable[[np.ndarray, Tensor], None]) -> Iterator[None]:
    """Call `receive` with the positions and the features of each batch that `apply` encodes.

    Only a batch's first view counts, which is the case itself and not its mirror image.
    """

    def hook(module: nn.Module, batch: object, features: Tensor) -> None:
        positions = _awaited.get()
        if hook in _watchers.get() and positions is not None:
            _awaited.set(None)
            receive(positions, features.detach().float().cpu())

    _awaited.set(None)
    token = _watchers.set((*_watchers.get(), hook))
    try:
        with encoder.register_forward_hook(hook):
            yield
    finally:
        _watchers.reset(token)
