"""Decodes every stored record, and holds what is in clear against a contract."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from blake3 import blake3

from .._engine import Engine
from .._errors import Corrupt, InvalidInput, NotFound, TooNew
from .._format import heads, positions
from .._format.folders import DIRECTORY, StoredFolder
from .._format.framing import parsing, utf8
from .._format.tags import Tag
from .._guard import Guard, rules_for
from .._kinds.kind import label_place
from .._log.segment import Manifest
from .._log.view import SequentialLoader, View, stored_heads
from .._reports import AuditReport, Finding
from .._secrets.contract import Contract
from .._secrets.file_rules import with_cursors
from .._secrets.patterns import Cursor
from .._values.encode import encode_in_memory
from .._values.listing import Entry, read_entries
from .._values.tree import Tagged, children, contents, is_sealed, is_secret, key_text, read_tree
from ..backends import Backend
from .audit_files import FileSearch
from .whole_run import Tick

Spelled = tuple[str, ...]

_MAX_NAMED_KEYS = 30  # more siblings than this are data, such as document ids, and show as *
_MAX_REMEMBERED = 500_000


def audit(
    engine: Engine,
    contract: Contract | None,
    canaries: Iterable[str | bytes] = (),
    tick: Tick = lambda: None,
) -> AuditReport:
    """With no contract, each run is held against the one that it remembers."""
    auditor = _Auditor(engine.backend, _needles(canaries))
    rules = set(_rules_of(contract)) if contract else set()
    backend = engine.backend
    for key, _ in chain(stored_heads(backend, heads.RUNS), stored_heads(backend, heads.EFFECTS)):
        view = engine.log.view(key)
        try:
            head = view.read_head()
            guard = Guard(contract, None) if contract else engine.guard.under(head.contract)
            rules.update(_rules_of(guard.contract))
            if key != heads.effect_key(head.family, b""):  # the salt is casstore's own
                view.consistently(auditor.run, view, guard, tick)
        except NotFound:  # deleted meanwhile
            continue
        except (Corrupt, TooNew) as error:
            auditor.unreadable(view.head.name, error)
    return AuditReport(
        auditor.records,
        [auditor.masked(path) for path in _generalized(auditor.clear)],
        [auditor.masked(path) for path in _generalized(auditor.sealed)],
        list(auditor.findings.values()),
        sorted(f"{action} {text}" for action, text in rules - auditor.matched),
    )


def _needles(canaries: Iterable[str | bytes]) -> list[bytes]:
    listed = [canaries] if isinstance(canaries, str | bytes) else list(canaries)
    if not all(isinstance(canary, str | bytes) and canary for canary in listed):
        raise InvalidInput("a canary must be a str or bytes, and not empty")
    return [utf8(canary) if isinstance(canary, str) else canary for canary in listed]


def _rules_of(contract: Contract) -> Iterator[tuple[str, str]]:
    return ((rule.action, rule.text) for rule in contract._rules)


class _Auditor:
    def __init__(self, backend: Backend, canaries: list[bytes]) -> None:
        self._files = FileSearch(backend, canaries)
        self._canaries = canaries
        self.records = 0
        self.clear: set[Spelled] = set()
        self.sealed: set[Spelled] = set()
        self.matched: set[tuple[str, str]] = set()
        self.findings: dict[tuple[str, str, str], Finding] = {}  # the first of each
        self._seen: set[tuple[Cursor, Spelled, bytes]] = set()
        self._run = self._where = ""

    def run(self, view: View, guard: Guard, tick: Tick) -> None:
        head, loader = view.read_head(), SequentialLoader(view)
        self._run, self._where = self.masked(head.name), "its name"
        self._seen.clear()
        self._search(utf8(head.name), ())
        for manifest in view.scan(0, head.last):
            tick()
            self.records += 1
            self._where = positions.describe(manifest.position)
            with parsing("a stored value"):
                self._note(manifest, guard)
                kind = rules_for(head.kind, manifest.note)
                for name, data in loader.load(manifest).items():
                    place = guard.place(head.kind, manifest.note, name)
                    path = tuple(map(_spell, place.path))
                    self._search(utf8(name), path)
                    if self._is_new(place.cursor, path, data):
                        root, found = guard.contract._root, set[int]()
                        for tree in kind.judged_values(root, manifest.note, name, read_tree(data)):
                            found |= self._visit(tree, place.cursor, path)
                        self._search(data, path, unless=found)

    def unreadable(self, run: str, error: Exception) -> None:
        """A finding, since what cannot be read may hold anything."""
        self._run, self._where = self.masked(run), "its records"
        self._report(self.masked(f"not all could be audited, as {error}"), ())

    def _note(self, manifest: Manifest, guard: Guard) -> None:
        note, found = manifest.note, set()
        self.matched.update(("drop", rule) for rule in note.get("dropped", ()))
        if "label" in note:
            place = label_place(guard.contract._root)
            found = self._visit(note["label"], place.cursor, tuple(map(_spell, place.path)))
        self._search(manifest.encoded_note, (), unless=found)

    def _is_new(self, cursor: Cursor, path: Spelled, data: bytes | bytearray) -> bool:
        """Most of a step is the step before it, which needs no second look."""
        if len(self._seen) > _MAX_REMEMBERED:
            self._seen.clear()
        count = len(self._seen)
        self._seen.add((cursor, path, blake3(data).digest(16)))
        return len(self._seen) > count

    def _visit(self, tree: Any, cursor: Cursor, path: Spelled) -> set[int]:
        """Returns the canaries that it has accounted for."""
        self.matched.update((rule.action, rule.text) for rule in cursor.matched)
        if cursor.dropped_by:
            self._report("stored, though the contract drops it", path)
        if is_sealed(tree):
            self.sealed.add(path)
            return set()
        if cursor.encrypted_by or (type(tree) is Tagged and is_secret(tree)):
            self._report("in clear, though it must be encrypted", path)
        if type(tree) is Tagged and tree.tag == Tag.FOLDER:
            self._visit_files(read_entries(StoredFolder.of(tree.payload), None), cursor, path)
            return self._search(encode_in_memory(tree), path)
        found: set[int] = set()
        if type(tree) is Tagged and (inner := contents(tree)):
            return found.union(*(self._visit(content, cursor, path) for content in inner))
        pairs = children(tree)
        for key, child in (listed := list(pairs or ())):
            below = (*path, "*" if type(tree) is list else _spell(key))
            step, encoded = cursor.step(key_text(key)), encode_in_memory(child)
            found |= self._search(encode_in_memory(key), below)
            if self._is_new(step, below, encoded):
                found |= self._visit(child, step, below)
            else:
                found |= self._canaries_in(encoded)
        if not listed:
            self.clear.add(path)
            holds_nothing = tree is None or pairs is not None
            is_covered = cursor.allowed or cursor.encrypted_by or cursor.dropped_by
            if not is_covered and not (holds_nothing and cursor.may_allow):
                self._report("not in the allowlist", path)
            found |= self._search(encode_in_memory(tree), path)
        return found

    def _visit_files(self, entries: list[Entry], cursor: Cursor, path: Spelled) -> None:
        self.clear.add(path)
        for entry in (entry for entry in entries if entry.seal):
            self.sealed.add((*path, "*"))
            self.matched.add(("encrypt", entry.seal[1]))
            for number in self._files.canaries_in(entry):
                self._report(f"holds canary {number}", (*path, "*"))
        for entry, own in with_cursors(cursor, entries):
            where = (*path, os.fsdecode(entry.name))
            self.matched.update((rule.action, rule.text) for rule in own.matched)
            if own.dropped_by:
                self._report("stored, though the contract drops it", where)
            elif own.encrypted_by:
                self._report("in clear, though it must be encrypted", where)
            elif not (own.may_allow if entry.kind == DIRECTORY else own.allowed):
                self._report("not in the allowlist", where)
            for number in self._files.canaries_in(entry):
                self._report(f"holds canary {number}", where)

    def _canaries_in(self, data: bytes | bytearray) -> set[int]:
        return {number for number, canary in enumerate(self._canaries, 1) if canary in data}

    def _search(
        self, data: bytes | bytearray, path: Spelled, unless: Iterable[int] = ()
    ) -> set[int]:
        found = self._canaries_in(data)
        for number in sorted(found.difference(unless)):
            self._report(f"holds canary {number}", path)
        return found

    def _report(self, problem: str, path: Spelled) -> None:
        text = self.masked(".".join(path))
        finding = Finding(self._run, self._where, text, problem)
        self.findings.setdefault((self._run, text, problem), finding)

    def masked(self, text: str) -> str:
        """A key or a name can itself be the leak."""
        for canary in self._canaries:
            text = text.replace(canary.decode("utf-8", "replace"), "<canary>")
        return text


def _spell(key: object) -> str:
    text = key_text(key)
    return "*" if text is None else text


def _generalized(paths: set[Spelled]) -> list[str]:
    for depth in range(1, max(map(len, paths), default=0)):
        fanout = Counter(
            prefix[:-1] for prefix in {p[: depth + 1] for p in paths if len(p) > depth}
        )
        paths = {
            (*path[:depth], "*", *path[depth + 1 :])
            if len(path) > depth and fanout[path[:depth]] > _MAX_NAMED_KEYS
            else path
            for path in paths
        }
    return sorted(".".join(path) for path in paths)
