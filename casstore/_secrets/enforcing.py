"""Applies a contract to a value on its way in, and checks its seals on the way out."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

import ormsgpack

from .._errors import ContractViolation, MissingKey
from .._format.folders import StoredFolder
from .._format.tags import Tag
from .._limits import MAX_DEPTH, MAX_OBJECT_DEPTH
from .._values.encode import Encoder, Lower, has_plain_keys, refused
from .._values.folder import Folder
from .._values.listing import read_entries
from .._values.naming import Refusal
from .._values.secret import Secret
from .._values.tree import (
    SCALARS,
    Path,
    Tagged,
    children,
    contents,
    is_sealed,
    is_secret,
    key_text,
    path_text,
    with_children,
    with_contents,
)
from .file_rules import with_cursors
from .patterns import Cursor
from .sealing import Sealer

DROPPED: Any = object()


class Captured(NamedTuple):
    """A folder whose files have been read."""

    node: Tagged
    drops: set[str]  # the rules that left files out
    files: Any  # what has the chunks, for the draft


_NO_RULES = Cursor.root((), allow_all=True)


class Enforcer:
    """Builds a filtered copy along the paths that rules reach, and shares everything else."""

    def __init__(
        self,
        sealer: Sealer | None,
        extra: Lower | None = None,
        filtered: Mapping[Any, int] | None = None,
        capture: Callable[[Folder, Cursor], Captured] | None = None,
    ) -> None:
        """`filtered` says how many leading items of a field's list have passed the contract."""
        self._sealer = sealer
        self._filtered = filtered or {}
        self.has_key = sealer is not None
        seal, lower_folder = self._seal_marked if sealer else None, capture and self._lower_folder
        self.encoder = Encoder(seal, extra, lower_folder)
        self._capture = capture
        self.captured: dict[tuple[int, Cursor], tuple[Folder, Captured]] = {}
        self._around: Cursor | None = _NO_RULES  # the rules for a folder that the encoder meets
        self.drops: set[str] = set()  # the rules that matched
        self._packs_seals = False

    def encode(self, value: Any, cursor: Cursor, path: Path) -> bytes | None:
        """None if the value is dropped."""
        self._packs_seals = True  # the native encoder then needs no second pass to put them in
        try:
            value = self.filter(value, cursor, path)
        finally:
            self._packs_seals = False
        return None if value is DROPPED else self.encoder.encode(value, path)

    def filter(self, value: Any, cursor: Cursor, path: Path) -> Any:
        if cursor.idle:
            return value
        try:
            return self._visit(value, cursor, path, None)
        except RecursionError:
            raise self._too_deep(value, path) from None

    def _too_deep(self, value: Any, path: Path) -> Exception:
        self.encoder.encode(value, path)  # names a cycle, if that is what it is
        return refused(path, "nests too deeply for a contract to follow")

    def _visit(self, value: Any, cursor: Cursor, path: Path, denied: Path | None) -> Any:
        """`denied` is the shortest path from which no rule could allow anything."""
        if cursor.dropped_by:
            self.drops.update(cursor.dropped_by)
            return DROPPED
        if cursor.encrypted_by:
            return self._seal(value, cursor, path)
        if denied is None and not cursor.may_allow:
            denied = path
        if type(value) in SCALARS:
            return self._leaf(value, cursor, path, denied)
        if len(path) > MAX_DEPTH + MAX_OBJECT_DEPTH:
            raise RecursionError
        if cursor.fragments is not None and cursor.only_keys is None:
            # Encoding and searching is far quicker than walking.
            with suppress(Refusal), self._folders_under(None):
                encoded = self.encoder.pack(value)
                if not any(fragment in encoded for fragment in cursor.fragments):
                    return value
        if type(value) is Folder and self._capture:
            return self._folder(value, cursor, denied)
        if (pairs := children(value)) is not None:
            return self._container(value, pairs, cursor, path, denied)
        try:
            node = self.encoder.lower(value)
        except Refusal:
            return self._leaf(value, cursor, path, denied)  # the encoder will refuse it
        if node.tag in (Tag.SET, Tag.FROZENSET) and node.payload:
            # A set's order differs between processes, so only a wildcard matches its members.
            members = ((None, member) for member in node.payload)
            return Tagged(node.tag, self._container(node.payload, members, cursor, path, denied))
        if inner := contents(node):
            return with_contents(node, [self._visit(item, cursor, path, denied) for item in inner])
        return (
            node if is_secret(node) or is_sealed(node) else self._leaf(node, cursor, path, denied)
        )

    def _container(
        self, value: Any, pairs: Any, cursor: Cursor, path: Path, denied: Path | None
    ) -> Any:
        if denied is not None and not (value.payload if type(value) is Tagged else value):
            raise _violation(denied)
        if cursor.only_keys is not None and type(value) is dict and has_plain_keys(value):
            copy = dict(value)
            for key in cursor.only_keys & value.keys():
                copy[key] = self._visit(value[key], cursor.step(key), (*path, key), denied)
                if copy[key] is DROPPED:
                    del copy[key]
            return copy
        pairs = iter(pairs)
        # A rule that drops by index would take one more item each time that it was applied.
        kept = list(islice(pairs, self._filtered.get(path[0], 0))) if len(path) == 1 else []
        for key, child in pairs:
            below = cursor.step(key if type(key) is str else key_text(key))
            if not below.idle:
                child = self._visit(child, below, (*path, key), denied)
            if child is not DROPPED:
                kept.append((key, child))
        return with_children(value, kept)

    @staticmethod
    def _leaf(value: Any, cursor: Cursor, path: Path, denied: Path | None) -> Any:
        # None may stand in for a container whose parts are allowed.
        if not cursor.allowed and (value is not None or denied is not None):
            raise _violation(denied or path)
        return value

    def _seal(self, value: Any, cursor: Cursor, path: Path) -> Tagged | ormsgpack.Fragment:
        if self._sealer is None:
            raise MissingKey(
                f"the contract encrypts {path_text(path)!r}, and the store has no key;"
                " open it with key="
            )
        try:
            with self._folders_under(cursor.only_seal()):
                if not (drops := cursor.only_drops()).idle:
                    value = self._visit(value, drops, path, None)
                sealed = self._sealer.seal(value, cursor.encrypted_by[0], self.encoder)
            # A whole field gains nothing, and would only be copied once more.
            is_packed = self._packs_seals and len(path) > 1
            return ormsgpack.Fragment(self.encoder.pack(sealed)) if is_packed else sealed
        except (Refusal, RecursionError) as refusal:
            # Raises it again with its cause, and with no path into the secret.
            self.encoder.encode(Secret(value), path)
            raise refused(path, str(refusal)) from None

    @contextmanager
    def _folders_under(self, cursor: Cursor | None) -> Iterator[None]:
        outer, self._around = self._around, cursor
        try:
            yield
        finally:
            self._around = outer

    def _lower_folder(self, folder: Folder) -> Tagged:
        if self._around is None:
            raise Refusal("is a folder, which the rules must reach by its path")
        return self._folder(folder, self._around, None)

    def _folder(self, folder: Folder, cursor: Cursor, denied: Path | None) -> Tagged:
        if denied is not None:
            raise _violation(denied)
        if self._around and self._around.encrypted_by:
            cursor |= self._around
        assert self._capture is not None
        if (place := (id(folder), cursor)) not in self.captured:
            self.captured[place] = folder, self._capture(folder, cursor)
        captured = self.captured[place][1]
        self.drops |= captured.drops
        return captured.node

    def _seal_marked(self, encoded: bytes) -> ormsgpack.Fragment:
        assert self._sealer is not None
        sealed = self._sealer.seal_encoded(encoded)
        return ormsgpack.Fragment(Encoder().pack(sealed))


def _violation(path: Path) -> ContractViolation:
    return ContractViolation(f"the contract does not allow {path_text(path)!r}; nothing was stored")


def check_seals(tree: Any, cursor: Cursor, path: Path, rules: tuple[str, ...]) -> None:
    """Refuse a stored value that the contract encrypts, but that is in clear or from elsewhere."""
    if cursor.dropped_by or not cursor.may_encrypt:
        return
    if cursor.encrypted_by:
        if not is_sealed(tree):
            raise ContractViolation(
                f"{path_text(path)!r} is stored in clear, but the contract encrypts it; if the run"
                " is older than the contract, convert it with `casstore copy --contract`"
            )
        rule = tree.payload[1]
        if rule not in cursor.encrypted_by and (rule in rules or not rule):
            raise ContractViolation(f"{path_text(path)!r} holds a value sealed for another path")
    elif (pairs := children(tree)) is not None:
        is_shifted = False
        for key, child in pairs:
            below = cursor.step(key_text(key))
            # After an item that was dropped, a list's indexes prove nothing.
            is_shifted |= type(tree) is list and bool(below.dropped_by)
            if is_shifted:
                below = cursor.step(None)
            if below.may_encrypt:
                check_seals(child, below, (*path, key), rules)
    elif type(tree) is Tagged and tree.tag == Tag.FOLDER:
        for entry, own in with_cursors(cursor, read_entries(StoredFolder.of(tree.payload), None)):
            if own.encrypted_by:
                check_seals(None, own, (*path, os.fsdecode(entry.name)), rules)
    elif type(tree) is Tagged and tree.tag in (Tag.SET, Tag.FROZENSET):
        for item in tree.payload:
            check_seals(item, cursor.step(None), (*path, None), rules)
    elif type(tree) is Tagged:
        for content in contents(tree) or ():
            check_seals(content, cursor, path, rules)
