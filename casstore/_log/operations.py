"""What can be asked of the log, as plain data."""

import re
import time
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

from .._errors import Error
from .._format.heads import Head
from .chunk_io import ChunkSink
from .matching import Buffer
from .notes import Note


class Files(Protocol):
    """Has the chunks of a draft's folder."""

    def send(self, sink: ChunkSink) -> None: ...
    def resend(self, sink: ChunkSink) -> None: ...


class Draft(NamedTuple):
    """A step or a log entry that has passed its contract, and has no position yet."""

    values: Mapping[str, Buffer]  # the encoded fields to set
    note: Note
    contract: bytes
    is_step: bool
    features: frozenset[str] = frozenset()  # those of the format that its reader must know
    merge: bool = False  # the latest step's other fields stay, but for `removed`
    appended: Mapping[str, bytes] = MappingProxyType({})  # encoded lists that extend these fields
    removed: Collection[str] = ()
    time: int | None = None  # now, unless it is imported
    after: int = 0  # a merge builds on no step up to this position
    files: Sequence[Files] = ()


class Expect(NamedTuple):
    """A write is refused with `error(message)` unless the run's head has these values."""

    values: Mapping[str, object]
    error: type[Error]
    message: str


class Write(NamedTuple):
    """What one commit does to one run. A run that is being recorded refuses all but its holder."""

    key: bytes
    drafts: Sequence[Draft] = ()
    new: Head | None = None  # the head to start from if there is none; it also fixes the kind
    expect: Sequence[Expect] = ()
    replaces: bool = False  # `new` takes the place of the head
    deletes: bool = False
    is_holder: bool = False
    claims: bool = False  # a new attempt begins, so that earlier holders can no longer write
    status: str | None = None
    only_from: str | None = None  # the status changes only if it is this one
    doubts: Collection[bytes] = ()  # effects that the run leaves open
    settles: Collection[bytes] = ()  # and those that it no longer does
    cache: bool = True  # more writes to this run are likely
    # Given if the run is likely to rest now, so that its rows are packed. A match is followed by
    # text that other runs hold too, and its group is the length of that text.
    shared_text: re.Pattern[bytes] | None = None


class Written(NamedTuple):
    position: int
    id: bytes
    time: int
    parent: bytes = b""


class Receipt(NamedTuple):
    """For the first write of a commit: the run's new head, and where the drafts went."""

    head: Head
    written: list[Written]


def now() -> int:
    return time.time_ns() // 1000
