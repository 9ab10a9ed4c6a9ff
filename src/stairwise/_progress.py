"""How the library tells a listener, such as the command line, how far its work has come."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Listener = Callable[[str, float], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def ignore(amount: float) -> None:
    """The `Advance` of work that nobody watches."""


def task(description: str, total: float) -> AbstractContextManager[Advance]:
    """Announce `total` units of work. Call the yielded function with each amount finished."""
    listener = _listener.get()
    return listener(description, total) if listener and total else nullcontext(ignore)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def muted(*libraries: str) -> Iterator[None]:
    """Let only errors through from these libraries' loggers."""
    levels = {log: log.level for log in map(logging.getLogger, libraries)}
    try:
        for log in levels:
            log.setLevel(logging.ERROR)
        yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
