"""Progress reporting from the library to a listener, such as the command line."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Listener = Callable[[str, float], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def ignore(amount: float) -> None:
    """Discard a progress increment. This is the `Advance` used when there is no listener."""


def task(description: str, total: float) -> AbstractContextManager[Advance]:
    """Start a task of `total` units. The context yields a function that takes increments."""
    listener = _listener.get()
    return listener(description, total) if listener and total else nullcontext(ignore)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the progress of all tasks started inside this context to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def muted(*libraries: str) -> Iterator[None]:
    """Raise these libraries' log level to ERROR inside this context."""
    levels = {log: log.level for log in map(logging.getLogger, libraries)}
    try:
        for log in levels:
            log.setLevel(logging.ERROR)
        yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
