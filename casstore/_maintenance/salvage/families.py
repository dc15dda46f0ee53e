"""Rebuilds the effects and questions of a run and its forks, so that no effect runs twice.

A record that is lost comes back from the run's log, which has the same entries. Without a result
there, it is in doubt. Where not even the list of effects is sure, the family's salt says so.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass, field

import ormsgpack

from ..._errors import Corrupt
from ..._format import heads, positions
from ..._format.header import LOST_EFFECTS, LOST_SALT
from ..._format.heads import Head
from ..._format.rows import Row
from ..._log.notes import Note, encode_note
from ..._log.operations import now
from ..._log.view import Values
from ..._reports import Damage
from .records import Proven
from .runs import Found, Salvaged, has_result, more_telling
from .writing import Destination, RunWriter

_OPEN = (heads.BEGUN, heads.ENCLOSED, heads.WAITING, heads.ANSWERED)
_IDENTIFYING_NOTES = ("call", "type", "version", "lane", "key", "awaited", "redacted", "scope")
_IDENTIFYING_FIELDS = ("args", "check", "id")


@dataclass
class Hidden:
    """What is left of an effect's, a question's or a salt's own run."""

    head: Head | None = None
    is_newest: bool = False
    records: list[Proven] = field(default_factory=list)

    @classmethod
    def of(cls, found: Found, destination: Destination) -> "Hidden":
        return cls(found.head, found.is_newest, list(found.records(destination.damaged)))

    @property
    def is_whole(self) -> bool:
        """Only its last record counts."""
        if not (self.head and self.is_newest and self.records):
            return False
        return self.records[-1].position == self.head.last and self.records[-1].values is not None


class FamilySalvage:
    def __init__(
        self,
        members: list[Salvaged],
        hidden: dict[bytes, Hidden],
        features: Collection[str],
        destination: Destination,
    ) -> None:
        self._members = members
        self._family = members[0].head.family
        self._hidden = hidden
        self._features = tuple(sorted(features))
        self._destination = destination
        self._logged = {key for member in members for key in member.effects}
        self._rebuilt: set[bytes] = set()
        self._is_unsure = False
        self.runs: dict[bytes, tuple[Head, list[Row]]] = {}
        self.lost: list[Damage] = []

    def run(self, *, may_lack_effects: bool) -> None:
        """Also brings the members' doubts up to date."""
        members, salt_key = self._members, heads.effect_key(self._family, b"")
        keys = {*self._hidden, *self._logged}
        for key in sorted(keys - {salt_key}):
            own = self._hidden.get(key, Hidden())
            if not (own.is_whole and own.head and self._copy(key, own.head, own.records)):
                self._rebuild(key, own)
        has_effects = salt_key in keys or any(
            head.status not in (heads.WAITING, heads.ANSWERED) for head, _ in self.runs.values()
        )
        lost_calls = any(member.may_lack_calls for member in members)
        if may_lack_effects or has_effects:
            self._salt(salt_key, self._is_unsure or lost_calls or may_lack_effects)
        for member in members:
            member.head = member.head._replace(doubts=self._doubts(member))

    def _copy(self, key: bytes, head: Head, records: list[Proven]) -> bool:
        writer = RunWriter(self._destination, head.features)
        try:
            for record in records:
                if record.values is not None:
                    writer.add(record)
        except Corrupt:  # a file of a folder in its result
            return False
        self.runs[key] = writer.finish(head)
        return True

    def _rebuild(self, key: bytes, own: Hidden) -> None:
        users = [member for member in self._members if key in member.effects]
        entry, written_under = None, own.head
        for record in own.records:
            entry = more_telling(entry, record)
        for member in users:
            if (entry := more_telling(entry, member.effects[key])) is member.effects[key]:
                written_under = member.head
        known = own.head.status if own.head and own.is_newest else None
        note: Note = entry.note if entry else {"call": own.head.name if own.head else "effect"}
        is_question = note.get("type") == "question" or known in (heads.WAITING, heads.ANSWERED)
        if is_question and not (entry and entry.values):
            return  # it is asked anew
        # A restartable around it may start again, and give it another id.
        self._is_unsure |= "within" in note and not is_question and known != heads.APPLIED
        head = Head(note["call"], family=self._family, updated=now(), clock=1)
        head = head._replace(features=self._features)
        if entry and written_under and entry.position > written_under.contract_since:
            head = head._replace(contract=written_under.contract)
        values = {n: v for n, v in ((entry and entry.values) or {}).items() if n != "folders"}
        runner = (users or self._members)[0].head.name
        ours = {"run": heads.run_key(runner), "effect": key}
        self._rebuilt.add(key)
        if entry and has_result(entry):
            done = head._replace(status=heads.ANSWERED if is_question else heads.APPLIED)
            if self._copy(key, done, [_record(1, note | ours, values)]):
                return
        note = {"type": "effect"} | {n: note[n] for n in _IDENTIFYING_NOTES if n in note} | ours
        values = {name: values[name] for name in _IDENTIFYING_FIELDS if name in values}
        if known == heads.NOT_APPLIED:
            status, note = known, note | {"status": "not applied"}
        elif is_question:
            status, note = heads.WAITING, note | {"status": "begun"}
            self.lost.append(Damage(runner, [], f"any answer to {head.name!r} is lost"))
        else:
            status, note = heads.BEGUN, note | {"status": "begun", "lost": True}
            problem = f"the record of an effect {head.name!r} is lost, so it is in doubt"
            self.lost.append(Damage(runner, [], problem))
        self._copy(key, head._replace(status=status), [_record(1, note, values)])

    def _salt(self, key: bytes, is_unsure: bool) -> None:
        own = self._hidden.get(key, Hidden())
        kept = [record for record in own.records if record.values and "salt" in record.values]
        head = own.head or Head("salt", family=self._family)
        features = {*head.features}
        if not kept:
            kept = [_record(positions.of_step(0), {}, {"salt": ormsgpack.packb(os.urandom(32))})]
            features.add(LOST_SALT)
        if is_unsure or not own.is_whole:
            features.add(LOST_EFFECTS)
            head = head._replace(status=heads.BEGUN)
            problem = (
                "records of effects may be lost, so each new effect is in doubt until you run"
                " `casstore resolve RUN '*' --not-applied`"
            )
            self.lost += [Damage(member.head.name, [], problem) for member in self._members]
        writer = RunWriter(self._destination, ())
        writer.add(kept[-1])
        head = head._replace(clock=kept[-1].position, parent=writer.step_id, updated=now())
        self.runs[key] = writer.finish(head._replace(features=tuple(sorted(features))))

    def _doubts(self, member: Salvaged) -> tuple[bytes, ...]:
        listed = dict.fromkeys(member.head.doubts)
        is_list_whole = member.had_newest_head and not any(map(heads.is_bookkeeping, listed))
        for key in self._rebuilt if is_list_whole else self.runs:
            is_own = key in member.effects or key not in self._logged
            is_answered = self.runs[key][0].status == heads.ANSWERED
            if is_own and not is_answered and len(key) == heads.EFFECT_KEY_BYTES:
                listed.setdefault(key)
        return tuple(
            key for key in listed if key in self.runs and self.runs[key][0].status in _OPEN
        )


def _record(position: int, note: Note, values: Values) -> Proven:
    return Proven(position, now(), b"", b"", encode_note(note), note, values, 0)
