"""Redacts a store family by family, each in one commit, and then has gc erase the old bytes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..._engine import Engine
from ..._errors import Corrupt, NotFound, TooNew, problem_of
from ..._format import heads, positions
from ..._format.framing import utf8
from ..._format.header import REDACTIONS
from ..._format.heads import Head, decode_head, name_in_key
from ..._kinds import kind_named, memories
from ..._log.chunk_io import ChunkSink
from ..._log.head_updates import change_to
from ..._log.operations import now
from ..._log.view import View, stored_heads
from ..._reports import Damage, Finding, RedactReport
from ...backends import Change, Conflict
from ...backends._optional import check_can_sweep
from ..gc import collect
from ..listing import is_running
from ..retention import Policy
from ..whole_run import Tick, effect_keys, has_members
from .records import Found, RunRedactor
from .replacement import Replacement, check_text, earlier_marker, new_marker

_ATTEMPTS = 5
_IN_USE = "it or a fork of it is in use; stop its job, and redact again"
_IN_RUN_NAME = "the text is in its name, which stays, or its job would start afresh; delete the run"
_IN_CONTRACT = "the text is in its contract; change that with `casstore copy --contract`"


class _Seen(NamedTuple):
    head: Head
    stored_head: bytes | None


def redact(engine: Engine, text: str, dry_run: bool, tick: Tick = lambda: None) -> RedactReport:
    check_text(text)
    engine.log.require("read" if dry_run else "gc")
    if not dry_run:
        check_can_sweep(engine.backend)
    redaction = _Redaction(engine, text, dry_run, tick)
    for family, keys in redaction.families().items():
        redaction.redact_family(family, keys)
    if not dry_run:  # also if nothing was found, since a deleted run may hold the text
        redaction.note_unerased(collect(engine, Policy.parse(now()), False, tick).skipped)
    return redaction.report()


class _Redaction:
    def __init__(self, engine: Engine, text: str, dry_run: bool, tick: Tick) -> None:
        self._engine = engine
        self._replacement = Replacement(text, new_marker(text))
        self._dry_run = dry_run
        self._tick = tick
        self._holds_text: dict[bytes, bool] = {}
        self._runs: list[str] = []
        self._steps = self._calls = self._labels = 0
        self._files: set[object] = set()
        self._unreached: list[Finding] = []

    def report(self) -> RedactReport:
        counts = self._steps, self._calls, self._labels, len(self._files)
        return RedactReport(self._dry_run, sorted(self._runs), *counts, self._unreached)

    def note_unerased(self, skipped: list[Damage]) -> None:
        for damage in skipped:
            if damage.run is None:
                problem = f"no old bytes were erased, since {damage.problem}"
                self._unreached.append(Finding("", "the store", "", problem))

    def families(self) -> dict[bytes, list[bytes]]:
        families: dict[bytes, list[bytes]] = {}
        for key, stored in stored_heads(self._engine.backend, heads.RUNS):
            try:
                families.setdefault(decode_head(key, stored).family, []).append(key)
            except (Corrupt, TooNew) as error:
                self._leave([key], problem_of(error))
        return families

    def redact_family(self, family: bytes, keys: list[bytes]) -> None:
        for _ in range(_ATTEMPTS):
            try:
                return self._attempt(family, keys)
            except (Conflict, NotFound):
                continue
            except (Corrupt, TooNew) as error:
                return self._leave(keys, problem_of(error))
        return self._leave(keys, _IN_USE)

    def _attempt(self, family: bytes, keys: list[bytes]) -> None:
        salt, found = (
            heads.effect_key(family, b""),
            Found(has_members(self._engine.backend, family)),
        )
        runs = dict(self._search(keys, found))
        effects = (key for key in effect_keys(self._engine.backend, family) if key != salt)
        seen = runs | dict(self._search(effects, found))
        if found.runs and any(is_running(self._engine, k, run.head) for k, run in runs.items()):
            return self._leave(keys, _IN_USE)
        if found.runs and not self._dry_run:
            self._commit(seen, found)
        return self._count(runs, found)

    def _search(self, keys: Iterable[bytes], found: Found) -> Iterator[tuple[bytes, _Seen]]:
        for key in keys:
            view = self._engine.log.view(key)
            if (head := view.find_head()) is None:  # deleted meanwhile
                continue
            kind_named(head.kind)  # refuses a kind whose records this release cannot know
            seen = _Seen(head, view.stored_head)
            self._redactor(view, self._replacement, found, None).search()
            if _new_name(key, head, self._replacement) != head.name:
                found.runs.add(key)
            yield key, seen

    def _redactor(
        self, view: View, replacement: Replacement, found: Found, sink: ChunkSink | None
    ) -> RunRedactor:
        engine, holds_text = self._engine, self._holds_text
        return RunRedactor(engine, view, replacement, found, holds_text, sink, self._tick)

    def _commit(self, seen: dict[bytes, _Seen], found: Found) -> None:
        """It is refused if any run that it changes has been written to since it was searched."""
        text, log = self._replacement.text, self._engine.log
        marker = earlier_marker(text, found.marks)
        replacement = Replacement(text, marker) if marker else self._replacement
        features = {REDACTIONS} if found.to_mark else set()
        sink, changes = ChunkSink(self._engine.backend), log.header.changes_for(features)
        for key, (head, stored_head) in seen.items():
            rows = None
            if key in found.runs or key in found.to_mark:
                view = log.view(key)
                view.read_head()
                redactor = self._redactor(view, replacement, Found(found.has_effects), sink)
                head, rows = redactor.rewritten()
            elif not (features and key.startswith(heads.RUNS)):
                continue
            name, used = _new_name(key, head, replacement), sorted({*head.features, *features})
            head = head._replace(name=name, features=tuple(used))
            if head.kind == heads.MEMORY and (new_key := heads.run_key(name)) != key:
                changes.append(Change(key, stored_head, None))
                key, stored_head = new_key, self._engine.backend.read(new_key, None, 0)[0]
            change = change_to(key, stored_head, head)
            changes.append(change if rows is None else change._replace(rows=rows, cut=0))
        self._engine.backend.commit(changes, sink.pending)

    def _count(self, runs: dict[bytes, _Seen], found: Found) -> None:
        self._steps += found.steps
        self._calls += len(found.calls)
        self._labels += found.labels
        self._files |= found.files
        names = {key: run.head.name for key, run in runs.items()}
        first = next(iter(names.values()), "")  # it stands for the family's effects
        self._runs += {names.get(key, first) for key in found.runs}
        for (key, path, problem), position in found.unreached.items():
            where = positions.describe(position) if key in names else "an effect or a question"
            self._unreached.append(Finding(names.get(key, first), where, path, problem))
        for head, _ in runs.values():
            if head.kind != heads.MEMORY and self._replacement.is_in(utf8(head.name)):
                self._unreached.append(Finding(head.name, "the run", "", _IN_RUN_NAME))
            if self._replacement.is_in(head.contract):
                self._unreached.append(Finding(head.name, "the run", "", _IN_CONTRACT))

    def _leave(self, keys: list[bytes], problem: str) -> None:
        self._unreached += [Finding(name_in_key(key), "the run", "", problem) for key in keys]


def _new_name(key: bytes, head: Head, replacement: Replacement) -> str:
    """Only a memory or a question is renamed. A question's key stays, and so does its answer."""
    if head.kind == heads.MEMORY:
        namespace, name = memories.address_of(head.name)
        labels = tuple(map(replacement.in_text, namespace))
        return memories.run_name(labels, replacement.in_text(name))
    is_question = key.startswith(heads.EFFECTS) and head.status in (heads.WAITING, heads.ANSWERED)
    return replacement.in_text(head.name) if is_question else head.name
