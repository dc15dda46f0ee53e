"""The effects of a run and its forks. Each has a small hidden run, so thinning forgets none."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from blake3 import blake3

from .._call_drafts import SALT_BYTES, Part, salt_draft, stored_salt
from .._commands import command, store_hint
from .._engine import Engine
from .._errors import Error, InDoubt, Unserializable
from .._format import heads
from .._format.framing import parsing, utf8
from .._format.header import LOST_AND_FOUND, LOST_EFFECTS, LOST_SALT
from .._format.heads import Head, new_head
from .._log.doubt_pages import DoubtSet, lists_doubt
from .._log.head_updates import is_held
from .._log.notes import Note
from .._log.operations import Draft, Expect, Write
from .._log.rewrite import drop_records
from .._log.segment import Manifest
from .._log.view import Values
from .._maintenance.listing import open_doubts
from .._maintenance.whole_run import effect_keys
from .._values.secret import Secret
from .._values.tree import read_tree
from . import entries
from .call import Call
from .fingerprints import fingerprint

TOKEN_BYTES = 16
UNDER_WAY = "is under way in another process, or its lock has not yet lapsed after a crash"
_SHOWN_TOKEN_BYTES = 6


class Overtaken(Error):
    """Another holder wrote to the effect since it was read."""


@dataclass(frozen=True)
class Effect:
    """How an effect or a question stands: its head, and its last entry."""

    key: bytes
    head: Head
    entry: Manifest
    values: Values

    @classmethod
    def read(cls, engine: Engine, key: bytes) -> "Effect | None":
        view = engine.log.view(key)
        head = view.find_head()
        if head is None:
            return None
        entry = view.at(head.last)
        return cls(key, head, entry, view.load(entry))

    @property
    def note(self) -> Note:
        return self.entry.note

    @property
    def token(self) -> str:
        return token_of(self.key)

    @property
    def business_id(self) -> str | None:
        """Unless it was withheld, or would be awkward to type."""
        value = read_tree(self.values["id"]) if "id" in self.values else None
        text = str(value) if type(value) in (str, int) else ""
        return text if 0 < len(text) <= 80 and text.isprintable() else None

    @property
    def label(self) -> str:
        return f"{self.head.name}:{self.business_id or self.token[: 2 * _SHOWN_TOKEN_BYTES]}"

    def result(self, engine: Engine) -> Any:
        return engine.guard.open(self.head, self.entry, {"result": self.values["result"]})["result"]

    def id_digest(self, engine: Engine) -> bytes | None:
        """None if its business id was withheld, is no longer as it was, or cannot be rebuilt."""
        if "id" in self.values and "redacted" not in self.note:
            with suppress(Unserializable):
                opened = engine.guard.open(self.head, self.entry, {"id": self.values["id"]})
                return fingerprint(opened["id"])
        return None

    def parts(self) -> dict[str, Part]:
        """What identifies it, for the entry that settles it."""
        kept = (name for name in ("args", "check", "id") if name in self.values)
        return {n: Part(bytes(self.values[n]), [], frozenset(self.head.features)) for n in kept}

    def is_running_elsewhere(self, engine: Engine, our_run: bytes) -> bool:
        """A fork's holder may be in the middle of it at this moment."""
        with parsing("an effect's record"):
            run = bytes(self.note["run"])
        head = None if run == our_run else engine.log.view(run).find_head()
        if head is None or not is_held(engine.backend, run, head):
            return False
        return lists_doubt(engine.backend, head, self.key)

    def in_doubt(self, engine: Engine, run: str, reason: str) -> InDoubt:
        return InDoubt(f"the effect {self.label!r} {reason}. {self.how_to_resolve(engine, run)}")

    def how_to_resolve(self, engine: Engine, run: str) -> str:
        applied, not_applied = (
            command(engine, "resolve", [run, self.label], verdict)
            for verdict in ("--applied RESULT.json", "--not-applied")
        )
        return f"Find out what happened, then run {applied} or {not_applied}{store_hint(engine)}"


def token_of(key: bytes) -> str:
    return key[-TOKEN_BYTES:].hex()


def family_effects(engine: Engine, family: bytes) -> Iterator[Effect]:
    keys = (key for key in effect_keys(engine.backend, family) if not heads.is_bookkeeping(key))
    found = (Effect.read(engine, key) for key in keys)
    return (effect for effect in found if effect and effect.note.get("type") == entries.EFFECT)


def effect_write(key: bytes, name: str, clock: int, status: str, draft: Draft) -> Write:
    """`clock` is the effect's when it was read, or 0 if it did not exist."""
    new = new_head(name)._replace(family=heads.family_in_key(key))
    as_read = Expect({"clock": clock}, Overtaken, f"{name!r} was settled by another holder")
    return Write(key, [draft], new, [as_read], status=status, cache=False)


class Ledger:
    """One session's view of its family's effects."""

    def __init__(self, engine: Engine, run: bytes, head: Head, marks: Note) -> None:
        self._engine = engine
        self._run = run
        self._family = head.family
        self._lock = threading.RLock()
        self._salt: bytes | None = None
        self._salt_is_sealed = False
        self.may_lack_effects = False  # after a salvage
        # If a salvage replaced the salt: the effects' keys by name and id, and those with no id.
        self._older_keys: dict[tuple[str, bytes], bytes] = {}
        self.unmatched: dict[str, list[Effect]] = {}
        # Effects by the ticket of the call that may yet run the restartable around them again.
        self._enclosed: dict[int, set[bytes]] = {}
        self._failed: dict[int, set[bytes]] = {}  # the same, for calls that ended unfinished
        # By name, the keys of effects by their ids with no module in any class's name.
        self.loose_ids: dict[str, dict[bytes, bytes]] = {}
        self.redacted: dict[str, list[Effect]] = {}  # by name, those that `redact` has marked
        self.outlived: set[bytes] = set()  # all of those since the last safe snapshot
        self.met: set[bytes] = set()  # the effects and questions that this attempt has come to
        self._head, self._marks = head, marks
        self._reached: set[bytes] = set()
        self.left_open = DoubtSet(engine.backend, head)  # only its questions are kept up to date

    @cached_property
    def _stranded(self) -> dict[bytes, Effect]:
        """Effects that an earlier attempt began inside a restartable that did not finish."""
        keys = (key for key in open_doubts(self._engine, self._head) if key not in self._reached)
        found = filter(None, (Effect.read(self._engine, key) for key in keys))
        own = (effect for effect in found if effect.note.get("key") == self._marks.get("key"))
        return {effect.key: effect for effect in own if "scope" in effect.note}

    def key_of(self, name: str, id_digest: bytes, *, create: bool, secret: bool) -> bytes | None:
        """None if the family has no effects, and `create` is not set."""
        with self._lock:
            if self._salt is None:
                self._load_salt(create)
            if self._salt is None:
                return None
            if create and secret and self._engine.guard.sealer and not self._salt_is_sealed:
                self._seal_salt(self._salt)
            token = blake3(id_digest + utf8(name), key=self._salt).digest(TOKEN_BYTES)
            return self._older_keys.get((name, id_digest)) or heads.effect_key(self._family, token)

    def _load_salt(self, create: bool) -> None:
        view = self._engine.log.view(heads.effect_key(self._family, b""))
        if create:
            self._join_family(is_first=view.find_head() is None)
        if view.find_head() is not None:
            manifest, values = view.load_step(-1)
            as_run = view.head._replace(name=self._head.name)  # which an error then names
            salt = self._engine.guard.under(b"").open(as_run, manifest, values).get("salt")
            self._salt, self._salt_is_sealed = stored_salt(salt), isinstance(salt, Secret)
            self.may_lack_effects = LOST_EFFECTS in view.head.features
            if LOST_SALT in view.head.features:
                self._read_older_keys()

    def _read_older_keys(self) -> None:
        for effect in family_effects(self._engine, self._family):
            if (digest := effect.id_digest(self._engine)) is not None:
                self._older_keys[effect.head.name, digest] = effect.key
            elif "args" in effect.values and effect.head.status != heads.NOT_APPLIED:
                self.unmatched.setdefault(effect.head.name, []).append(effect)

    def membership(self) -> Write:
        """gc keeps a family's hidden runs for as long as it has a member."""
        member = heads.member_key(self._family, self._run)
        return Write(member, new=Head("", family=self._family), replaces=True, cache=False)

    def _join_family(self, is_first: bool) -> None:
        writes = [self.membership()]
        if is_first:
            key = heads.effect_key(self._family, b"")
            draft, status = salt_draft(self._engine.guard, os.urandom(SALT_BYTES)), ""
            marker = self._engine.log.view(heads.run_key(LOST_AND_FOUND)).find_head()
            if marker and LOST_EFFECTS in marker.features:  # this run may be a lost one, begun anew
                draft = draft._replace(features=draft.features | {LOST_EFFECTS})
                status = heads.BEGUN
            writes.append(effect_write(key, "salt", 0, status, draft))
        try:
            self._engine.log.append(*writes)
        except Overtaken:  # a fork made the salt first
            self._join_family(is_first=False)

    def _seal_salt(self, salt: bytes) -> None:
        """The family began without a key, and now has a secret business id."""
        key, draft = heads.effect_key(self._family, b""), salt_draft(self._engine.guard, salt)
        self._engine.log.append(Write(key, [draft], cache=False))
        drop_records(self._engine.backend, key, lambda _, items: {i.position for i in items[:-1]})
        self._salt_is_sealed = True

    def effects_named(self, name: str) -> Iterator[Effect]:
        return (e for e in family_effects(self._engine, self._family) if e.head.name == name)

    def stranded_in(self, restartable: str) -> list[Effect]:
        with self._lock:
            self._stranded = {k: e for k, e in self._stranded.items() if k not in self._reached}
            return [e for e in self._stranded.values() if e.note["scope"][0] == restartable]

    def reached(self, key: bytes, scope: int | None) -> None:
        """The effect's outcome is known. `scope` is the ticket of a restartable that applied it."""
        with self._lock:
            self._reached.add(key)
            if scope is not None:
                self._enclosed.setdefault(scope, set()).add(key)

    def encloses_effects(self, call: Call) -> bool:
        with self._lock:
            return bool(self._enclosed.get(call.ticket))

    def leave(self, call: Call, *, for_good: bool) -> set[bytes]:
        """The effects that the call's end settles. If it may run again, they stay open."""
        with self._lock:
            keys = self._enclosed.pop(call.ticket, set())
            if for_good or not keys:
                return keys
            self._failed[call.ticket] = keys
            self.outlived |= keys
            if call.within is not None:
                self._enclosed.setdefault(call.within, set()).update(keys)
            return set()

    def outlived_now(self) -> set[bytes]:
        """The effects to settle once the run has gone on for good."""
        with self._lock:
            return set(self.outlived)

    def settled(self, keys: Iterable[bytes]) -> None:
        with self._lock:
            self.outlived.difference_update(keys)

    def reopen(self, tickets: Iterable[int]) -> list[Write]:
        """These calls ended the run after all, though a snapshot may have let their effects go."""
        with self._lock:
            keys = {key for ticket in tickets for key in self._failed.get(ticket, ())}
        return [_change_status(key, heads.APPLIED, heads.ENCLOSED) for key in sorted(keys)]

    @staticmethod
    def release(key: bytes) -> Write:
        return _change_status(key, heads.ENCLOSED, heads.APPLIED)


def _change_status(key: bytes, old: str, new: str) -> Write:
    return Write(key, status=new, only_from=old, cache=False)
