"""A loopback TCP proxy to a throwaway server. It counts round trips, and loses what it is told."""

import selectors
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.postgres import PASSWORD, ROLE, Server


class Proxy:
    def __init__(self, server: Server) -> None:
        self.round_trips = 0
        self.is_cut = False  # while set, every connection is dropped when it is next used
        self._server = server
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = [self._listener]
        self._faults = []
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, direct_url: str) -> str:
        place = f"{ROLE}:{PASSWORD}@127.0.0.1:{self.port}"
        return urlsplit(direct_url)._replace(netloc=place).geturl()

    def lose_reply(self, marker: bytes, then=lambda: None) -> threading.Event:
        """The server answers the next request that holds `marker`, but its client never hears."""

        def fault(request: bytes, client: socket.socket, upstream: socket.socket) -> None:
            upstream.sendall(request)
            _await_ready(upstream)
            then()

        return self._add(marker, fault)

    def delay_request(self, marker: bytes, until: threading.Event) -> threading.Event:
        """The client of the next such request is dropped, and the request arrives after `until`."""

        def fault(request: bytes, client: socket.socket, upstream: socket.socket) -> None:
            client.shutdown(socket.SHUT_RDWR)
            until.wait()
            upstream.sendall(request)
            _await_ready(upstream)

        return self._add(marker, fault)

    def lose_request(self, marker: bytes, then=lambda: None) -> threading.Event:
        def fault(request: bytes, client: socket.socket, upstream: socket.socket) -> None:
            upstream.shutdown(socket.SHUT_RDWR)
            then()

        return self._add(marker, fault)

    def _add(self, marker: bytes, fault) -> threading.Event:
        done = threading.Event()
        self._faults.append((marker, fault, done))
        return done

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets.append(client)
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        upstream, selector = socket.socket(socket.AF_UNIX), selectors.DefaultSelector()
        with client, upstream, selector, suppress(OSError):
            upstream.connect(str(self._server.socket))
            selector.register(client, selectors.EVENT_READ, upstream)
            selector.register(upstream, selectors.EVENT_READ, client)
            last_speaker = upstream
            while True:
                ready, _ = selector.select()[0]
                data = ready.fileobj.recv(1 << 20)
                if not data or self.is_cut:
                    return
                if ready.fileobj is client:
                    self.round_trips += last_speaker is upstream
                    if self._faults and self._faults[0][0] in data:
                        _, fault, done = self._faults.pop(0)
                        fault(data, client, upstream)
                        done.set()
                        return
                last_speaker = ready.fileobj
                ready.data.sendall(data)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info: object) -> None:
        for opened in self._sockets:
            with suppress(OSError):
                opened.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def _await_ready(upstream: socket.socket) -> None:
    """Read up to ReadyForQuery, the message that ends every reply."""
    reply = b""
    while reply[-6:-1] != b"Z\0\0\0\5":
        if not (data := upstream.recv(1 << 16)):
            raise ConnectionError("the server hung up")
        reply += data
