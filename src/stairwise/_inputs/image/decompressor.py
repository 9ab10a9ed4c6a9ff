"""Compressed DICOM pixels, unpacked in a helper process for each thread.

GDCM can crash on a damaged file, which would end a whole run without naming the file. It also
holds the GIL, so threads alone would decode one image at a time.

The helper is this file, run as a script. Files go in and arrays come out as .npy records.
"""

from __future__ import annotations

import io
import os
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from typing import IO, cast

import numpy as np

_own = threading.local()


class _Helper:
    def __init__(self) -> None:
        # -P keeps this folder, whose modules shadow standard ones, off the helper's path.
        process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        self.requests = cast(IO[bytes], process.stdin)
        self.replies = cast(IO[bytes], process.stdout)
        weakref.finalize(self, _end, process)


def decompress(content: bytes) -> np.ndarray:
    """The stored pixel values of a DICOM file. Raises ValueError with the reason if it fails."""
    # Put back only after a whole exchange, so that no later file can get this one's reply.
    helper = vars(_own).pop("helper", None) or _Helper()
    try:
        _send(helper.requests, np.frombuffer(content, dtype=np.uint8))
        reply = _receive(helper.replies)
    except (OSError, EOFError, ValueError):
        raise ValueError("the decoder crashed on its compressed pixels") from None
    _own.helper = helper
    if reply.dtype.kind == "U":
        raise ValueError(reply.item())
    return reply


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(OSError), process:
        pass


def _send(pipe: IO[bytes], array: np.ndarray) -> None:
    record = io.BytesIO()
    np.save(record, array, allow_pickle=False)
    pipe.write(record.tell().to_bytes(8))
    pipe.write(record.getbuffer())
    pipe.flush()


def _receive(pipe: IO[bytes]) -> np.ndarray:
    """The next array. Raises EOFError once the other side has gone."""
    length = int.from_bytes(pipe.read(8))
    array: np.ndarray = np.load(io.BytesIO(pipe.read(length)), allow_pickle=False)
    return array


def _serve() -> None:
    # Whatever a decoder prints must not end up among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    import pydicom

    while True:
        content = _receive(sys.stdin.buffer).tobytes()
        try:
            reply = pydicom.dcmread(io.BytesIO(content), force=True).pixel_array
        except Exception as error:
            reply = np.array(str(error))
        _send(replies, reply)


if __name__ == "__main__":
    _serve()
