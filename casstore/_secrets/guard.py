"""The one way from values to a draft that can be written, and from stored bytes to values."""

from collections.abc import Mapping
from typing import Any

from .._chain.notes import Note
from .._chain.segment import Manifest
from .._chain.writer import Draft
from .._errors import InvalidInput, MissingKey, Unserializable
from .._format import heads
from .._format.framing import parsing
from .._format.heads import Head
from .._limits import MAX_FIELDS, MAX_NAME_LENGTH, MAX_STATE_BYTES, check_name
from .._values.decode import BUILDERS, Builders, decode
from .._values.encode import Lower
from .._values.tree import Encoded, Unseal, path_text, read_tree
from .contract import Contract, stored_contract
from .enforcing import DROPPED, Enforcer, check_seals
from .langgraph_screen import Screen
from .layouts import Place, label_place, layout_of
from .sealing import Sealer


class Guard:
    def __init__(self, contract: Contract | None, sealer: Sealer | None) -> None:
        self.contract = contract or Contract()
        self.sealer = sealer
        self.unseal: Unseal | None = sealer.unseal if sealer else None

    def under(self, encoded_contract: bytes) -> "Guard":
        """The same keys, with a contract that a run remembers."""
        return Guard(stored_contract(encoded_contract), self.sealer)

    def place(self, kind: str, note: Note, name: str) -> Place:
        return layout_of(kind)(self.contract._root, note, name)

    def draft(
        self,
        values: Mapping[str, Any],
        note: Note,
        *,
        is_step: bool,
        kind: str = heads.SNAPSHOTS,
        merge: bool = False,
        extra: Lower | None = None,
    ) -> Draft:
        """Encode now, so that the caller may go on to change its objects."""
        if len(values) > MAX_FIELDS:
            raise Unserializable(
                f"a state has at most {MAX_FIELDS:,} top-level fields; this one has {len(values):,}"
            )
        enforcer, root = Enforcer(self.sealer, extra), self.contract._root
        layout = layout_of(kind)
        screen = None
        if kind == heads.LANGGRAPH:
            screen = Screen(enforcer, root, note, has_key=self.sealer is not None)
        encoded, size = {}, 0
        for name, value in list(values.items()):
            if type(name) is not str or len(name) > MAX_NAME_LENGTH:
                _refuse_name(name)
            if screen:
                data = screen.encode(name, value)
            else:
                data = enforcer.encode(value, *layout(root, note, name))
            if data is not None:
                encoded[name] = data
                size += len(data)
                if size > MAX_STATE_BYTES:
                    raise Unserializable(
                        f"the state passes the limit of {MAX_STATE_BYTES:,} bytes at {name!r}"
                    )
        if "label" in note:
            note = {**note, "label": enforcer.filter(note["label"], *label_place(root))}
            if note["label"] is DROPPED:
                del note["label"]
        if enforcer.drops:
            note = {**note, "dropped": sorted({*enforcer.drops, *note.get("dropped", ())})}
        return Draft(
            encoded,
            enforcer.encoder.encode(note, ("note",)) if note else b"",
            self.contract._encoded,
            is_step,
            merge,
            safe=not note.get("unsafe"),
            complete=not enforcer.drops,
        )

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
            try:
                values[name] = decode(values[name], self.unseal, builders)
            except (MissingKey, Unserializable) as error:
                problem = f"cannot restore {path_text((name,))!r} of run {head.name!r}: {error}"
                raise type(error)(problem) from error.__cause__
        return values


def _refuse_name(name: object) -> None:
    try:
        check_name(name, "top-level key of a state", allow_empty=True)
    except InvalidInput as error:
        raise Unserializable(str(error)) from None
