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
    """Open a store.

    Args:
        location: A directory, a `postgresql://` URL, or a backend of your own.
        contract: The rules that every write must pass.
        key: 32 random bytes, a `Keyring` or a `KeyProvider`. A key never enters the store.
        create: If false, a store that does not exist raises `NotFound`.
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
        """A handle on the run with this name, which is any non-empty string."""
        return Run(self._engine, name, self._sessions)

    def record(
        self, name: str, *, replay_only: bool = False, from_start: bool = False
    ) -> "Recording":
        """Start or resume a run, for use with `with` or `async with`. It has one holder at a time.

        Args:
            name: The run's name.
            replay_only: Resume, but call and write nothing, as for a debugger. A call that the log
                lacks raises `ReplayMiss`.
            from_start: Have `resume` return its default, so that the whole log replays. The new
                steps follow the old ones, and the first `update` starts from an empty state. After
                a crash, pass it again: a plain resume goes on from the last safe step of any pass.
                If gc has dropped calls that the pass needs, `ReplayMiss` is raised before anything
                is paid for.
        """
        from ._recorder.mode import Mode
        from ._recording import Recording

        return Recording(self._engine, name, self._sessions, Mode(replay_only, from_start))

    def replay(self, name: str, *, states: bool = True) -> "Recording":
        """Replay a run from its start, for a test. Nothing is called, locked or stored.

        `ReplayMiss` is raised, even if the job catches it, for a call that the log lacks, a logged
        call that is never made, and a safe snapshot that differs or is never saved. The last of
        these is not checked if `states` is false. Leftover calls and steps go unreported if an
        error ends the replay, or if `Waiting` ends one that used several tasks or threads.

        A run that crashed and resumed replays as one, and after `from_start` the last pass counts.
        The error that ended a failed run is raised again. Export the run before gc thins it.

        Unchanged code can still fail:

        - If it filled a list in the order that tasks finished, or came back to an item that was
          `Waiting`, pass `states=False`.
        - If it went on after a transient error or a cancelled call, catch that inside the tool.
        - If it read its state with `restore` or `latest`, keep the state from `resume` instead.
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
        """Count the runs, steps, chunks and bytes."""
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
        """Thin history, then sweep, shrink and erase. Writers and other collectors may go on.

        A step stays if any `keep_` rule wants it; with none, every step stays. A duration is a
        `timedelta`, a number of seconds, or text such as "90s", "30m", "12h", "7d" or "4w".

        gc skips a run that is damaged or needs a newer release, and the report lists it. If there
        is no telling which chunks that run needs, gc still thins the others, but erases nothing. A
        kill loses nothing.

        Args:
            keep_last: Keep each run's last steps. In a framework's run, this counts in each lane.
            keep_within: Keep the steps that are younger than this.
            keep_every: Keep the steps whose number is a multiple of this.
            idle: Delete whole runs that have not been written for this long.
            run: Apply those rules only to names that match these globs.
            dry_run: Report what would go, and change nothing.
        """
        from ._maintenance.gc import collect

        policy = Policy.parse(now(), keep_last, keep_within, keep_every, idle, run)
        return collect(self._engine, policy, dry_run)

    def verify(self) -> VerifyReport:
        """Check everything that is stored. This needs no key, and works beside writers."""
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
        """Send runs to another store, or bring its copies up to date.

        Each run arrives whole, as of one moment, with its ids, log and effects. Different runs are
        copied as of different moments.

        If the target has another history under a run's name, the other runs are copied and
        `AlreadyExists` is raised. The exception is an unchanged, older copy of an unrelated run
        whose name was used again: the target keeps that under a name such as `job~3fa85f64`. A
        repeated copy checks what the target has, and raises `Corrupt` if that is damaged. Then save
        any steps that only the target has, delete the run there, and copy again.

        Args:
            target: An open store. If it has another contract, `reseal` is implied.
            runs: The names to send. The default is all of them.
            reseal: Write all history anew, under the target's contract and newest key. Step numbers
                and times stay, and ids change. The target must not have these runs yet.
            salvage: Give an empty target all that is sound in a damaged store. This needs no key.
                If a run lost its latest step and you save or fork an older state, the later calls
                are made anew, and an effect whose id comes from one of them is a new effect.
        """
        from ._maintenance.transfer import copy_runs

        if not isinstance(target, Store):
            raise InvalidInput("the target must be an open store")
        if salvage:
            from ._maintenance.salvage import salvage_engine

            return salvage_engine(self._engine, target._engine, runs, reseal=reseal)
        return copy_runs(self._engine, target._engine, runs, reseal=reseal)

    def redact(self, text: str, *, dry_run: bool = False) -> RedactReport:
        """Replace a text with a random marker of its length wherever it is stored, then run gc.

        The text needs at least 6 bytes, and must match in case. It is also found escaped for JSON
        or a URL, in UTF-16, and spread over a stream's tokens. Steps keep their numbers and times,
        but not their ids. A `Decimal`, URL or IP address that held it becomes a `str`. If this is
        killed, call it again; the runs that are left then get another marker.

        The report's `unreached` lists where the text may stay: in a sealed value if the store has
        no key, in a run that is being recorded, damaged or too new, or in the name of a run,
        function, class, attribute or enum member. Only deleting the run removes such a name.
        Someone with the store can still test a guess: an effect's id and a tool's `key` stay as
        hashes, and each changed call keeps 20 bits of a hash of the text.

        A job may resume with the marker or with the text, which it then stores again. Either way
        tools replay and effects do not repeat, with these limits:

        - An agent's model calls after a redacted reply may run again.
        - `EffectMismatch` stops a job that may be repeating an unfinished effect under an id that
          comes from the marker or from a redacted prompt.
        - An effect that is first made with the marker differs from a later one with the text.
        - An effect whose arguments hold only a hash of the text is not recognised once the job
          hashes the marker. Let such a job finish first.
        """
        from ._maintenance.redaction.store import redact

        return redact(self._engine, text, dry_run)

    async def aredact(self, text: str, *, dry_run: bool = False) -> RedactReport:
        """Like `redact`, off the event loop."""
        import asyncio

        return await asyncio.to_thread(self.redact, text, dry_run=dry_run)

    def export_file(
        self, path: str | os.PathLike[str], runs: Iterable[str] | None = None
    ) -> CopyReport:
        """Write these runs, or all, to one portable file. Only sealed values are encrypted.

        The file appears whole or not at all, and replaces only an earlier export or an empty file.
        A damaged run fails the export, so name the others.
        """
        from ._maintenance.archive import export_runs

        return export_runs(self._engine, Path(path), runs)

    def import_file(self, path: str | os.PathLike[str]) -> CopyReport:
        """Add all the runs of an exported file, by the rules of `copy`, or none.

        The file is not trusted. It is first verified in a scratch store, which needs room in the
        temporary directory.
        """
        from ._maintenance.archive import import_file

        return import_file(self._engine, Path(path))

    def close(self) -> None:
        """Let go of the store, as leaving its `with` block does."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
