"""The plain records that the public API returns."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from ._errors import Corrupt

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment(microseconds: int) -> datetime:
    try:
        return _EPOCH + timedelta(microseconds=microseconds)
    except OverflowError:
        raise Corrupt("a stored time is out of range") from None


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One step of a run. Its `id` covers the state, time and label, and the parent's id."""

    step: int
    id: str
    time: datetime
    label: Any = field(repr=False)  # it may have been sealed
    parent: str | None


@dataclass(frozen=True, slots=True)
class Change:
    """One difference between two steps. A side that has no such path is `casstore.ABSENT`."""

    path: str
    old: Any
    new: Any


@dataclass(frozen=True, slots=True)
class RunInfo:
    """One item of `Store.runs`.

    Attributes:
        status: "running", "finished", "failed", "waiting", "in doubt", "damaged" or "too new"; None
            if never recorded. A LangGraph thread may also be "unfinished". A memory may be
            "deleted", or show its expiry, such as "ttl 90m".
        waiting_for: The names of its unanswered questions.
    """

    name: str
    steps: int
    logical_bytes: int
    updated: datetime | None
    status: str | None
    adapter: str | None
    waiting_for: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Stats:
    """What a store holds.

    Attributes:
        logical_bytes: Every step's encoded state, added up.
        stored_bytes: What casstore handed to the database.
        disk_bytes: What the database takes for that.
    """

    runs: int
    steps: int
    chunks: int
    logical_bytes: int
    stored_bytes: int
    disk_bytes: int


@dataclass(frozen=True, slots=True)
class GcReport:
    """What gc dropped or, in a dry run, would drop. A dry run sweeps and frees nothing.

    Attributes:
        skipped: The runs that gc left alone, with their chunks.
    """

    dry_run: bool
    dropped_runs: list[str]
    dropped_steps: dict[str, list[int]]
    dropped_log_entries: int
    swept_chunks: int
    disk_bytes_before: int
    disk_bytes_after: int
    freed_bytes: int
    skipped: "list[Damage]" = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Damage:
    """One finding of damage.

    Attributes:
        run: None if it is in the database's own structure.
        steps: Those that cannot be restored, as far as can be told.
    """

    run: str | None
    steps: list[int]
    problem: str


@dataclass(frozen=True, slots=True)
class VerifyReport:
    """How much `Store.verify` checked, and what it found."""

    runs: int
    steps: int
    damage: list[Damage]

    @property
    def ok(self) -> bool:
        return not self.damage


@dataclass(frozen=True, slots=True)
class CopyReport:
    """What a copy, export or import sent.

    Attributes:
        unchanged: Those of `runs` that the target already had in full.
        lost: What a salvage could not keep.
        renamed: The new names of the target's runs whose names were used again.
    """

    runs: list[str]
    unchanged: list[str]
    sent_chunks: int
    sent_bytes: int
    lost: list[Damage] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Finding:
    run: str
    where: str  # the first record that has it
    path: str
    problem: str


@dataclass(frozen=True, slots=True)
class AuditReport:
    records: int
    clear_paths: list[str]
    sealed_paths: list[str]
    findings: list[Finding]
    unmatched_rules: list[str]  # each is an action and a pattern; perhaps it is misspelt

    @property
    def ok(self) -> bool:
        return not self.findings


@dataclass(frozen=True, slots=True)
class RedactReport:
    """Where the text was replaced or, in a dry run, would be.

    Attributes:
        files: Each version of a file counts once.
        unreached: Where the text stays, or may. Each has `run`, `where`, `path` and `problem`.
    """

    dry_run: bool
    runs: list[str]
    steps: int
    calls: int
    labels: int
    files: int
    unreached: list[Finding]


@dataclass(frozen=True, slots=True)
class MigrationReport:
    """What came in from a framework's own storage."""

    runs: int
    checkpoints: int  # added now
    skipped: int  # already there, from an earlier import
    source_bytes: int


@dataclass(frozen=True, slots=True)
class CheckoutReport:
    """Paths below the target. That of a directory ends with a slash.

    Attributes:
        unsaved: Those that were overwritten or removed, and whose content the run lacked.
        rescue: The command that gets those back.
    """

    written: list[str]
    removed: list[str]
    unsaved: list[str]
    rescue: str | None
