"""The seam between casstore and the database under it: bytes and transactions only."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, runtime_checkable

from .._errors import Error
from .._format.rows import Row


class Conflict(Error):
    """A commit was refused whole: a head was not as expected, or a chunk was gone."""


class Change(NamedTuple):
    """What one commit does to one run."""

    key: bytes  # at most 300 bytes
    expected: bytes | None  # the head that the run must have; None if it must not exist
    head: bytes | None  # None deletes the run and its rows
    rows: Sequence[Row] = ()  # added, in order, after every row that stays
    cut: int | None = None  # rows from this position on are removed first
    bookmark: int = 0  # the position that `read` uses when it is given none


class Usage(NamedTuple):
    chunks: int
    stored_bytes: int  # heads, rows and chunks


@runtime_checkable
class Backend(Protocol):
    """Stores runs, each a head and rows ordered by position, and the chunks that rows name.

    Every method is safe to call from any thread, and in a child after `fork`. Failures are raised
    as `casstore.StorageError` or `casstore.Corrupt`.
    """

    def heads(self, prefix: bytes, after: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        """Keys that start with `prefix` and sort above `after`, in order, with their heads."""

    def read(
        self, key: bytes, position: int | None, segments: int
    ) -> tuple[bytes | None, list[Row]]:
        """A run's head and the rows of up to `segments` segments, as of one moment.

        The first segment is the last one that opens at or before `position`, or else the run's
        first. A segment is a row that has a summary, and the rows without one that follow it.
        """

    def outline(self, key: bytes) -> tuple[bytes | None, list[tuple[int, bytes]]]:
        """A run's head, and the position and summary of each segment, as of one moment."""

    def chunks(self, ids: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those of the chunks that exist."""

    def commit(self, changes: Iterable[Change], chunks: Mapping[bytes, bytes]) -> None:
        """Apply everything, durably, or nothing.

        Raises `Conflict` unless every head is as expected and every chunk that a new row names is
        given or stored. A given chunk replaces a stored one that differs, which heals damage.
        `changes` names each key once, may be large, and can be iterated more than once.
        """

    def exclusive(self, key: bytes) -> AbstractContextManager[None]:
        """Make other threads' commits to this run, and sweeps, wait until the block ends.

        A writer that keeps losing races uses this. Its commits may become durable only at the end.
        """

    def hold(self, key: bytes) -> Callable[[], None] | None:
        """Take a run's lock and return what releases it, or None if it is taken.

        The lock must become free, at once or after a while, when its process dies.
        """

    def held(self, key: bytes) -> bool:
        """Whether anyone has the run's lock."""

    def sweep(self, tighten: Callable[[bytes, bytes], bytes]) -> int:
        """Erase the chunks that no row names, give space back, and return how many went.

        Each chunk that stays is replaced by `tighten(id, data)`. Commits go on meanwhile.
        """

    def check(self) -> list[str]:
        """Problems in the database's own structure."""

    def usage(self) -> Usage:
        """What the store holds. This may read all of it."""

    def disk_bytes(self) -> int:
        """What the database takes for that. This is quick."""

    def close(self) -> None:
        """Release connections and files. Closing twice is harmless."""
