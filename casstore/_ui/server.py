"""Listens for the user's browser, on loopback only."""

import logging
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from werkzeug.serving import BaseWSGIServer, make_server

from .._errors import InvalidInput
from .._store import Store
from .app import create_app
from .context import Viewer

_HOST = "127.0.0.1"


@contextmanager
def listening(
    store: Store, title: str, port: int, *, reveal: bool
) -> Iterator[tuple[BaseWSGIServer, str]]:
    """Gives the server and the address to open. Port 0 takes a free one."""
    viewer = Viewer(store, title, secrets.token_urlsafe(16), reveal)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # each request's line holds the token
    try:
        listener = socket.create_server((_HOST, port))  # werkzeug would print an error and exit
    except OSError as error:
        problem = f"cannot listen on port {port}: {error.strerror}; choose another with --port"
        raise InvalidInput(problem) from None
    with listener:
        port, app = listener.getsockname()[1], create_app(viewer)
        with make_server(_HOST, port, app, threaded=True, fd=listener.fileno()) as server:
            yield server, f"http://{_HOST}:{port}/?token={viewer.token}"
