"""Finds one of a run's open effects without reading the others."""

from collections.abc import Iterator
from contextlib import suppress

from .._engine import Engine
from .._errors import MissingKey, NotFound
from .._format import heads
from .._format.heads import Head
from .fingerprints import fingerprint
from .ledger import Effect, Ledger
from .timeline import Timeline


def open_effects_called(engine: Engine, head: Head, wanted: str) -> list[Effect]:
    """Those with `wanted` as their whole label, or else as the id of their call."""
    timeline = Timeline(engine, heads.run_key(head.name))
    labelled = (Effect.read(engine, key) for key in _keys_for_label(engine, head, wanted))
    found = [effect for effect in labelled if effect and effect.label == wanted]
    with suppress(NotFound):
        if not found and (key := timeline.entry(wanted).note.get("effect")):
            found = list(filter(None, [Effect.read(engine, key)]))
    return [effect for effect in found if timeline.is_in_doubt(effect.key)]


def _keys_for_label(engine: Engine, head: Head, label: str) -> Iterator[bytes]:
    """A name and an id may both hold colons, and an id's text may be that of a number."""
    ledger = Ledger(engine, heads.run_key(head.name), head, {})
    for name, text in ((label[:at], label[at + 1 :]) for at, c in enumerate(label) if c == ":"):
        ids: list[object] = [text]
        with suppress(ValueError):
            ids.append(int(text))
        with suppress(MissingKey):  # the salt is sealed
            keys = [ledger.key_of(name, fingerprint(i), create=False, secret=False) for i in ids]
            yield from filter(None, keys)
