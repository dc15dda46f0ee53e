"""Looks behind a store: at all that its files hold, and between its backend's calls."""

from contextlib import closing, contextmanager
from pathlib import Path

import casstore
from casstore._chain.reader import Reader, stored_heads
from casstore._format.chunks import decode_chunk
from casstore.backends import Backend
from casstore.backends._lmdb import LmdbBackend, tables


def everything_in(path):
    """The raw files, and also each chunk and segment decompressed, since zstd hides plain text."""
    parts = [file.read_bytes() for file in Path(path).iterdir()]
    with closing(LmdbBackend(Path(path))) as backend:
        chunks = backend._directory.read(lambda txn: list(tables.scan(txn, tables.CHUNKS)))
        parts += [decode_chunk(key[1:], stored) for key, stored in chunks]
        for key, _ in stored_heads(backend, b""):
            if key != b"!":
                parts += [bytes(segment.stream) for segment in Reader(backend, key).segments()]
    return b"".join(parts)


class Interrupted:
    """A backend that does `action` just before its call number `at`, or before every call."""

    def __init__(self, location, action, at=None):
        self._store = casstore.open(location)
        self._action, self._at = action, at
        self._is_exclusive = False
        self.calls = 0
        for name in vars(Backend):
            if not name.startswith("_") and name not in vars(type(self)):
                setattr(self, name, self._forwarding(name))

    def _interrupt(self):
        if not self._is_exclusive:  # where other writers would wait
            self.calls += 1
            if self._at in (None, self.calls):
                self._action()

    def _forwarding(self, name):
        def forward(*args):
            self._interrupt()
            return getattr(self._store._engine.backend, name)(*args)

        return forward

    @contextmanager
    def exclusive(self, key):
        self._interrupt()
        before, self._is_exclusive = self._is_exclusive, True
        try:
            with self._store._engine.backend.exclusive(key):
                yield
        finally:
            self._is_exclusive = before

    def sweep(self, tighten):
        self._interrupt()
        return self._store._engine.backend.sweep(lambda *args: self._interrupt() or tighten(*args))

    def close(self):
        self._store.close()
