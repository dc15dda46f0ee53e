"""The `Backend` protocol on a PostgreSQL schema."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager

from ..._errors import StorageError
from ..._format.rows import Row
from .._protocol import Change, Usage
from .address import parse_url
from .leases import lease_name
from .schema import prepare
from .session import Session
from .statements import Statements, blobs
from .sweep import Sweep, split_ids

_LAST_SUFFIX = b"\xff" * 300  # no key is longer


class PostgresBackend:
    def __init__(self, url: str, *, create: bool = True) -> None:
        self._address = parse_url(url)
        self._statements = Statements(self._address.schema)
        self._sessions: dict[int, Session] = {}  # by process: a forked child starts its own
        self._is_closed = False
        prepare(self._address, self._statements, create=create)

    @property
    def _session(self) -> Session:
        if self._is_closed:
            raise StorageError("the store is closed")
        pid = os.getpid()
        return self._sessions.get(pid) or self._sessions.setdefault(
            pid, Session(self._address, self._statements)
        )

    def heads(self, prefix: bytes, after: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        return self._session.query("heads", prefix, prefix + _LAST_SUFFIX, after, limit)

    def read(
        self, key: bytes, position: int | None, segments: int
    ) -> tuple[bytes | None, list[Row]]:
        found = self._session.query("read", key, position, segments)
        rows = [Row(at, summary, split_ids(ids), data) for at, summary, ids, data in found[1:]]
        return found[0][-1] if found else None, rows

    def outline(self, key: bytes) -> tuple[bytes | None, list[tuple[int, bytes]]]:
        found = self._session.query("outline", key)
        return found[0][-1] if found else None, found[1:]

    def chunks(self, ids: Sequence[bytes]) -> dict[bytes, bytes]:
        return dict(self._session.query("chunks", blobs(ids)))

    def commit(self, changes: Iterable[Change], chunks: Mapping[bytes, bytes]) -> None:
        self._session.commit(changes, chunks)

    def exclusive(self, key: bytes) -> AbstractContextManager[None]:
        return self._session.exclusive(key)

    def hold(self, key: bytes) -> Callable[[], None] | None:
        return self._session.leases.hold(key)

    def held(self, key: bytes) -> bool:
        return bool(self._session.query("held", lease_name(key)))

    def sweep(self, tighten: Callable[[bytes, bytes], bytes]) -> int:
        return Sweep(self._session.pool).run(tighten)

    def check(self) -> list[str]:
        [(strays,)] = self._session.query("stray_rows")
        return [f"{strays:,} rows belong to a run whose head is lost"] if strays else []

    def usage(self) -> Usage:
        return Usage._make(self._session.query("usage")[0])

    def disk_bytes(self) -> int:
        return int(self._session.query("disk_bytes")[0][0])

    def close(self) -> None:
        self._is_closed = True
        if session := self._sessions.get(os.getpid()):
            session.close()
