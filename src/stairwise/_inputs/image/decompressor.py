"""Decompress DICOM pixel data in a child process, one for each calling thread.

GDCM can crash on a damaged file, which would end the whole run without naming the file. It also
holds the GIL, so threads alone would decode one image at a time.

The child runs this file as a script. A process pool cannot do the job: neither multiprocessing
nor loky starts inside Dask's daemon workers.
"""

from __future__ import annotations

import io
import os
import pickle
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from typing import IO, cast

import numpy as np

# GDCM mistakes any folder named "dl" on the import path for a module of Python 2, and then fails,
# which makes pydicom fail too. So that name is blocked while pydicom imports GDCM.
_users_dl = sys.modules.get("dl")
sys.modules["dl"] = None  # type: ignore[assignment]
try:
    import pydicom
finally:
    del sys.modules["dl"]
    if _users_dl:
        sys.modules["dl"] = _users_dl

_per_thread = threading.local()


class _Child:
    """A child process that ends when this object is garbage collected."""

    def __init__(self) -> None:
        # -P keeps this file's folder off the child's import path.
        process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        self.requests = cast(IO[bytes], process.stdin)
        self.replies = cast(IO[bytes], process.stdout)
        weakref.finalize(self, _stop, process)


def decompress(content: bytes, syntax: str) -> np.ndarray:
    """Decode the pixels of a DICOM file as transfer syntax `syntax`, or raise ValueError."""
    # The child is kept only after a complete exchange, so no file can get another file's reply.
    child = vars(_per_thread).pop("child", None) or _Child()
    try:
        pickle.dump((content, str(syntax)), child.requests)
        child.requests.flush()
        reply: np.ndarray | str = pickle.load(child.replies)
    except (OSError, EOFError, pickle.UnpicklingError):
        raise ValueError("the decoder crashed on its compressed pixels") from None
    _per_thread.child = child
    if isinstance(reply, str):
        raise ValueError(reply)
    return reply


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()


def _serve() -> None:
    # Anything that a decoder prints goes to stderr, so that it cannot corrupt the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:
        content, syntax = pickle.load(sys.stdin.buffer)
        try:
            dataset = pydicom.dcmread(io.BytesIO(content), force=True)
            dataset.file_meta.TransferSyntaxUID = syntax
            pickle.dump(dataset.pixel_array, replies)
        except Exception as error:
            pickle.dump(str(error), replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
