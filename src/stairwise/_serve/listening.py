"""Open the port, say where the page is, and answer until the user stops the server."""

from __future__ import annotations

import ipaddress
import logging
import os
import socket
from contextlib import suppress

import uvicorn
from fastapi import FastAPI

from stairwise._errors import StairwiseError
from stairwise._serve.access import TOKEN_VARIABLE, Access

log = logging.getLogger("stairwise")


def open_port(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise StairwiseError(
            f"The server cannot listen on {host}, port {port}: {error}. Choose another --port or "
            "--host."
        ) from None
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def announce(address: str, port: int, access: Access) -> None:
    """Log the page's address, with the token unless the user chose it."""
    if ipaddress.ip_address(address).is_unspecified:
        address = socket.gethostname()
    url = f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"
    if access.token:
        is_chosen = access.token == os.environ.get(TOKEN_VARIABLE, "").strip()
        url += f"?token=<{TOKEN_VARIABLE}>" if is_chosen else f"?token={access.token}"
    if access.is_loopback:
        log.info("Open %s in a browser. Ctrl-C stops the server.", url)
    else:
        log.warning("Other machines can connect, without encryption. The page is at %s", url)


def answer_requests(app: FastAPI, listener: socket.socket) -> None:
    # An access log would hold the token of the page's address.
    config = uvicorn.Config(app, log_config=None, access_log=False, ws="none", lifespan="off")
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
