"""The one way from values to a draft that can be written, and from stored bytes to values."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol

import ormsgpack

from ._errors import ContractViolation, InvalidInput, MissingKey, Unserializable
from ._format import heads
from ._format.framing import parsing
from ._format.header import FOLDERS, NEWER_VALUES
from ._format.heads import Head
from ._format.tags import FORMAT_1_TAGS, Tag
from ._kinds import kind_named
from ._kinds.kind import Kind, Place, label_place
from ._limits import MAX_FIELDS, MAX_NAME_LENGTH, MAX_STATE_BYTES, check_name
from ._log.notes import Note
from ._log.operations import Draft
from ._log.segment import Manifest
from ._secrets.contract import Contract, stored_contract
from ._secrets.enforcing import Captured, Enforcer, check_seals
from ._secrets.patterns import Cursor
from ._secrets.sealing import Sealer
from ._values.decode import BUILDERS, Builders, decode
from ._values.encode import Lower
from ._values.folder import Folder
from ._values.tree import Encoded, Unseal, is_sealed, path_text, read_tree


class StoredField(NamedTuple):
    kind: str  # of its run
    note: Note  # of its record
    name: str
    data: Encoded


class FolderStore(Protocol):
    def capture(self, guard: "Guard", folder: Folder, cursor: Cursor, *, is_step: bool) -> Captured:
        """Reads its files."""

    def restore(self, guard: "Guard", field: StoredField | None, payload: Any) -> Folder:
        """One that can be checked out."""


class Guard:
    def __init__(self, contract: Contract | None, sealer: Sealer | None) -> None:
        self.contract = contract or Contract()
        self.sealer = sealer
        self.folders: Callable[[], FolderStore] | None = None  # most programs never load them
        self.run = ""
        self.is_read_only = False  # its drafts are only compared

    @property
    def unseal(self) -> Unseal | None:
        return self.sealer.unseal if self.sealer else None

    def under(self, encoded_contract: bytes) -> "Guard":
        """The same keys, with a contract that a run remembers."""
        return self.with_(contract=stored_contract(encoded_contract))

    def in_run(self, name: str) -> "Guard":
        """For one run's values. A sealed text that grows there reuses its earlier parts."""
        return self.with_(run=name, sealer=self.sealer and self.sealer.in_run(name))

    def with_(self, **changes: Any) -> "Guard":
        guard = object.__new__(Guard)
        vars(guard).update(vars(self), **changes)
        return guard

    def can_extend(self, name: str) -> bool:
        """Whether new items of a state's list can be stored without a look at the others."""
        cursor = self.contract._root.step(name)
        if cursor.dropped_by:
            return True
        by_index = cursor.rules_by_index()
        if shifting := [r.text for r, rest in by_index if r.action == "drop" and len(rest) == 1]:
            raise ContractViolation(
                f"cannot append to {name!r}: the contract drops {shifting[0]!r}, so stored items"
                " have lost their indexes; save the whole list"
            )
        return not (cursor.encrypted_by or by_index)

    def has_rules_by_index(self, name: str) -> bool:
        """Whether the rules for an item of a state's list depend on where in the list it is."""
        return bool(self.contract._root.step(name).rules_by_index())

    def filtered_items(self, name: str, data: Encoded) -> list[Any]:
        """The items of a state's encoded list. Only a seal around the whole list is opened."""
        tree = read_tree(data)
        if self.unseal and is_sealed(tree) and self.contract._root.step(name).encrypted_by:
            tree = read_tree(self.unseal(tree.payload))
        if type(tree) is not list:
            raise InvalidInput(f"cannot append to {name!r}: it is not a list")
        return tree

    def place(self, kind: str, note: Note, name: str) -> Place:
        return rules_for(kind, note).place(self.contract._root, note, name)

    def draft(
        self,
        values: Mapping[str, Any],
        note: Note,
        *,
        is_step: bool,
        kind: str = heads.SNAPSHOTS,
        extra: Lower | None = None,
        filtered: Mapping[str, int] | None = None,
    ) -> Draft:
        """Encode now, so that the caller may go on to change its objects."""
        if len(values) > MAX_FIELDS:
            raise Unserializable(
                f"a state has at most {MAX_FIELDS:,} top-level fields; this one has {len(values):,}"
            )
        # An argument that is a folder counts by its role, and its files are logged apart.
        has_files = self.folders and not ("call" in note and "args" in values)
        capture = partial(self._capture, is_step) if has_files else None
        enforcer, root = Enforcer(self.sealer, extra, filtered, capture), self.contract._root
        values = dict(values)  # another thread may be changing it
        for name in values:
            if type(name) is not str or len(name) > MAX_NAME_LENGTH:
                _refuse_name(name)
        encoded, size = {}, 0
        fields = kind_named(kind).encode(enforcer, root, note, values)
        for name, data in zip(values, fields, strict=True):
            if data is not None:
                encoded[name] = data
                size += len(data)
                if size > MAX_STATE_BYTES:
                    raise Unserializable(
                        f"the state passes the limit of {MAX_STATE_BYTES:,} bytes at {name!r}"
                    )
        note = dict(note)
        if "label" in note:
            label = enforcer.encode(note["label"], *label_place(root))
            note["label"] = label and ormsgpack.Fragment(label)
            if label is None:
                del note["label"]
        if enforcer.drops:
            note["dropped"] = sorted({*enforcer.drops, *note.get("dropped", ())})
        features = frozenset(() if enforcer.encoder.tags <= FORMAT_1_TAGS else [NEWER_VALUES])
        features |= kind_named(kind).features
        draft = Draft(encoded, note, self.contract._encoded, is_step, features)
        if Tag.FOLDER not in enforcer.encoder.tags:
            return draft
        files = [captured.files for _, captured in enforcer.captured.values() if captured.files]
        return draft._replace(features=features | {FOLDERS}, files=files)

    def _capture(self, is_step: bool, folder: Folder, cursor: Cursor) -> Captured:
        assert self.folders is not None
        return self.folders().capture(self, folder, cursor, is_step=is_step)

    def builders(self, builders: Builders = BUILDERS, field: StoredField | None = None) -> Builders:
        """With these, a folder can be checked out."""
        if self.folders is None:
            return builders
        return {**builders, Tag.FOLDER: partial(self.folders().restore, self, field)}

    def check(self, head: Head, manifest: Manifest, name: str, data: Encoded) -> None:
        """A reader's own contract binds every record; a run's binds those written under it."""
        guard = self
        if not self.contract._encoded:
            if not head.contract or manifest.position <= head.contract_since:
                return
            guard = self.under(head.contract)
        if guard.contract._root.may_encrypt:
            with parsing("a stored value"):
                cursor, path = guard.place(head.kind, manifest.note, name)
                if cursor.may_encrypt:
                    check_seals(read_tree(data), cursor, path, guard.contract.encrypt)

    def open(
        self,
        head: Head,
        manifest: Manifest,
        values: dict[str, Any],
        builders: Builders = BUILDERS,
    ) -> dict[str, Any]:
        """Decodes in place, so that each field's bytes are freed as its objects appear."""
        for name in values:
            self.check(head, manifest, name, values[name])
            if FOLDERS in head.features:
                field = StoredField(head.kind, manifest.note, name, values[name])
                builders = (self if self.run else self.in_run(head.name)).builders(builders, field)
            try:
                values[name] = decode(values[name], self.unseal, builders)
            except (MissingKey, Unserializable) as error:
                problem = f"cannot restore {path_text((name,))!r} of run {head.name!r}: {error}"
                raise type(error)(problem) from error.__cause__
        return dict(values)  # a `StoredMap` must not reach the user


def rules_for(kind: str, note: Note) -> Kind:
    """A call has the same paths in a run of any kind."""
    return kind_named(heads.SNAPSHOTS if "call" in note else kind)


def _refuse_name(name: object) -> None:
    try:
        check_name(name, "top-level key of a state", allow_empty=True)
    except InvalidInput as error:
        raise Unserializable(str(error)) from None
