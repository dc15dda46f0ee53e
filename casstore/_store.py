"""The public handle on a store. The recorder and maintenance are loaded when first used."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ._engine import Engine
from ._errors import InvalidInput
from ._format.heads import run_key
from ._limits import check_name
from ._log.operations import Write, now
from ._maintenance.retention import Duration, Policy
from ._opening import Location, open_engine
from ._reports import CopyReport, GcReport, RedactReport, RunInfo, Stats, VerifyReport
from ._run import Run
from ._secrets.contract import Contract
from ._secrets.keys import KeyProvider

if TYPE_CHECKING:
    from ._recorder.session import Session
    from ._recording import Recording


def open(
    location: Location,
    *,
    contract: Contract | None = None,
    key: bytes | KeyProvider | None = None,
    create: bool = True,
) -> "Store":
    """Open the store in a directory, at a postgresql:// URL, or on a backend of your own.

    `key` is 32 bytes, a `Keyring` or a `KeyProvider`. With `create=False`, a store that does not
    exist raises `NotFound`.
    """
    engine = open_engine(location, contract, key, create)
    try:
        return Store(engine)
    except BaseException:
        engine.close()
        raise


class Store:
    """A set of runs. Any number of threads and processes may use one at once."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._sessions: dict[bytes, Session] = {}  # of the runs being recorded, by key

    def run(self, name: str) -> Run:
        return Run(self._engine, name, self._sessions)

    def record(
        self, name: str, *, replay_only: bool = False, from_start: bool = False
    ) -> "Recording":
        """Start or resume a run, for use with `with` or `async with`. It has one holder at a time.

        With `replay_only`, no function is really called and nothing is written. With `from_start`,
        `resume` returns its default, and the whole log replays.
        """
        from ._recorder.mode import Mode
        from ._recording import Recording

        return Recording(self._engine, name, self._sessions, Mode(replay_only, from_start))

    def replay(self, name: str, *, states: bool = True) -> "Recording":
        """Replay a run from its start, for a test. Nothing is really called or written.

        `ReplayMiss` is raised for a call that the log lacks, a logged call that is never made and,
        unless `states` is false, a saved state that differs from the recorded one.
        """
        from ._recorder.mode import Mode
        from ._recording import Recording

        mode = Mode(replay_only=True, from_start=True, is_strict=True, checks_states=states)
        return Recording(self._engine, name, self._sessions, mode)

    def runs(self, prefix: str = "") -> Iterator[RunInfo]:
        """The runs whose names start with `prefix`, in order of name."""
        from ._maintenance import listing

        check_name(prefix, "prefix", allow_empty=True)
        return listing.list_runs(self._engine, prefix)

    def delete(self, name: str) -> None:
        """Remove a run. Its bytes are erased by the next `gc`."""
        check_name(name, "run name")
        self._engine.log.append(Write(run_key(name), deletes=True))

    def stats(self) -> Stats:
        from ._maintenance import listing

        return listing.stats(self._engine)

    def gc(
        self,
        *,
        keep_last: int | None = None,
        keep_within: Duration | None = None,
        keep_every: int | None = None,
        idle: Duration | None = None,
        run: str | Iterable[str] | None = None,
        dry_run: bool = False,
    ) -> GcReport:
        """Thin history, then sweep, shrink and erase. Writers may go on meanwhile.

        A step stays if any `keep_` rule wants it; with none, every step stays. `idle` removes whole
        runs, and the globs in `run` limit both. A duration is a `timedelta`, a number of seconds,
        or text such as "7d".
        """
        from ._maintenance.gc import collect

        policy = Policy.parse(now(), keep_last, keep_within, keep_every, idle, run)
        return collect(self._engine, policy, dry_run)

    def verify(self) -> VerifyReport:
        """Check everything that is stored. This needs no key."""
        from ._maintenance.verify import verify_store

        return verify_store(self._engine.backend)

    def copy(
        self,
        target: "Store",
        runs: Iterable[str] | None = None,
        *,
        reseal: bool = False,
        salvage: bool = False,
    ) -> CopyReport:
        """Send these runs, or all, to another store, or bring its copies up to date.

        If `target` was opened with another contract, or with `reseal`, all history is written anew
        under the target's contract and newest key.

        With `salvage`, an empty `target` gets all that still proves itself in a damaged store, and
        the report lists what was lost.
        """
        from ._maintenance.transfer import copy_runs

        if not isinstance(target, Store):
            raise InvalidInput("the target must be an open store")
        if salvage:
            from ._maintenance.salvage import salvage_engine

            return salvage_engine(self._engine, target._engine, runs, reseal=reseal)
        return copy_runs(self._engine, target._engine, runs, reseal=reseal)

    def redact(self, text: str, *, dry_run: bool = False) -> RedactReport:
        """Replace a text with a marker wherever it is stored, and erase its bytes.

        Check the report's `unreached`. Encrypted values need the store to be opened with the key.
        """
        from ._maintenance.redaction.store import redact

        return redact(self._engine, text, dry_run)

    async def aredact(self, text: str, *, dry_run: bool = False) -> RedactReport:
        import asyncio

        return await asyncio.to_thread(self.redact, text, dry_run=dry_run)

    def export_file(
        self, path: str | os.PathLike[str], runs: Iterable[str] | None = None
    ) -> CopyReport:
        """Write these runs, or all, to one portable file. Sealed values stay sealed."""
        from ._maintenance.archive import export_runs

        return export_runs(self._engine, Path(path), runs)

    def import_file(self, path: str | os.PathLike[str]) -> CopyReport:
        """Add all the runs of an exported file, or none."""
        from ._maintenance.archive import import_file

        return import_file(self._engine, Path(path))

    def close(self) -> None:
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
