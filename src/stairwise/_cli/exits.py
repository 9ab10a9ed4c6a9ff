"""Turn the errors that users can mend into a message and an exit status."""

from __future__ import annotations

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from stairwise._cli.terminal import say
from stairwise._errors import StairwiseError, TrainingError

PARTLY_FAILED, MISTAKE, INTERRUPTED = 1, 2, 130
RESUME = "Run the same command again: finished work is kept."


@contextmanager
def exiting_on_errors() -> Iterator[None]:
    try:
        yield
    except StairwiseError as error:
        _stop(f"Error: {error}", MISTAKE)
    except TrainingError as error:
        _stop(f"Error: {error}", PARTLY_FAILED)
    except MemoryError:
        _stop(f"Error: out of memory. Close other programs. {RESUME}", PARTLY_FAILED)
    except KeyboardInterrupt:
        _stop(f"Interrupted. {RESUME}", INTERRUPTED)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _stop(f"Error: {where}the disk is full. Free some space. {RESUME}", PARTLY_FAILED)
        cause = error.strerror or error
        _stop(f"Error: {where}{cause}. Check the path and its permissions.", MISTAKE)


def _stop(message: str, status: int) -> NoReturn:
    say(message, stderr=True)
    sys.exit(status)
