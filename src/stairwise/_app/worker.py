"""The child process of a job. It calls the command's Python function, and records its events."""

from __future__ import annotations

import _thread
import errno
import gc
import logging
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from stairwise._app.jobs import DONE, LOCK, LOG, ORDER, STATE, STOP, Order, State
from stairwise._errors import StairwiseError, TrainingError
from stairwise._files import write_text
from stairwise._progress import Progress, listening
from stairwise._torch_settings import set_for_process

TICK_SECONDS = 0.25
# A step that has not noticed the request to stop by then is cut short, which loses only that step.
GRACE_SECONDS = 5
MOST_MESSAGES = 100
NICENESS = 3


class Recorder(logging.Handler):
    """Keeps a job's state, and writes it when it has changed."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.state = folder, State.model_validate_json((folder / STATE).read_bytes())
        self._began: dict[str, float] = {}
        self._written = ""
        self._writing = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        self.state.messages = [*self.state.messages, record.getMessage()][-MOST_MESSAGES:]

    def hear(self, event: Progress) -> None:
        if not event.done:
            self._began[event.task] = time.monotonic()
        figures = event.done / event.total, time.monotonic() - self._began[event.task]
        self.state.tasks = self.state.tasks | {event.task: figures}

    def write(self) -> bool:
        # If the disk is full, the work itself says so.
        with self._writing, suppress(OSError):
            if (text := self.state.model_dump_json()) != self._written:
                write_text(self.folder / STATE, text, is_private=True)
                self._written = text
            return True
        return False

    def watch(self) -> None:
        """Write the state now and then, until the app asks to stop."""
        while not (self.folder / STOP).exists():
            self.write()
            time.sleep(TICK_SECONDS)
        _thread.interrupt_main()
        time.sleep(GRACE_SECONDS)
        os._exit(1)


def carry_out(order: Order, state: State) -> None:
    import stairwise
    from stairwise._api.train import estimate

    if order.command == "check":
        state.notes = stairwise.check(*order.arguments, **order.options).notes  # type: ignore[call-overload]
    elif order.command == "estimate":
        state.estimate, state.notes = estimate(order.arguments[0], **order.options)
    else:
        getattr(stairwise, order.command)(*order.arguments, **order.options)


def explain(error: Exception) -> str:
    """Say in plain words why work failed."""
    if isinstance(error, StairwiseError | TrainingError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The computer ran out of memory. Close other programs, and try again."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "The disk is full. Free some space, and try again. Nothing is lost."
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return f"{where}{error.strerror or error}. Check the file and its permissions."
    return ""


def main(folder: Path) -> None:
    gc.set_threshold(100_000)  # As for the command line, whose imports make many lasting objects.
    set_for_process()
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    # Both then clean up as they end the work, also if the app was started to ignore Ctrl-C.
    for interruption in (signal.SIGINT, signal.SIGTERM):
        signal.signal(interruption, signal.default_int_handler)
    with FileLock(folder / LOCK, timeout=GRACE_SECONDS):
        recorder, log = Recorder(folder), logging.getLogger("stairwise")
        log.addHandler(recorder)
        log.setLevel(logging.INFO)
        state = recorder.state
        try:
            threading.Thread(target=recorder.watch, daemon=True).start()
            with listening(recorder.hear):
                carry_out(order := Order.model_validate_json((folder / ORDER).read_bytes()), state)
            write_text(folder / DONE, order.model_dump_json(), is_private=True)
            state.status = "done"
        except KeyboardInterrupt:
            state.status = "stopped"
        except Exception as error:
            unknown = f"stairwise met an error of its own. The details are in {folder / LOG}."
            state.status, state.error = "failed", explain(error) or unknown
            if state.error == unknown:
                traceback.print_exc()
        # On Windows, the file cannot be replaced while the app reads it.
        deadline = time.monotonic() + GRACE_SECONDS
        while not recorder.write() and time.monotonic() < deadline:
            time.sleep(TICK_SECONDS)
    gc.freeze()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
