"""Goes through a damaged store's remains, and commits all that is kept at once."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from ..._engine import Engine
from ..._errors import AlreadyExists, Corrupt, InvalidInput, NotFound, StorageError
from ..._format import heads
from ..._format.header import (
    HEADER_KEY,
    LOST_AND_FOUND,
    LOST_EFFECTS,
    RECORD_FEATURES,
    check_header,
    has_feature,
)
from ..._format.heads import Head
from ..._format.rows import Row
from ..._limits import check_name
from ..._log.head_updates import change_to
from ..._log.operations import now
from ..._reports import CopyReport, Damage
from ...backends import Backend, Conflict
from ...backends._lmdb import LmdbBackend
from ...backends._remains import BackendRemains, Remains, RunRemains
from ..whole_run import Tick
from .chunks import DamagedChunks
from .families import FamilySalvage, Hidden
from .runs import Found, RunSalvage, Salvaged, name_of
from .writing import Destination

_MAX_NAME = 200  # characters of a name that still fit after a prefix


def salvage_engine(
    source: Engine, target: Engine, names: Iterable[str] | None, *, reseal: bool
) -> CopyReport:
    if reseal or target.guard.contract._encoded not in (b"", source.guard.contract._encoded):
        raise InvalidInput(
            "a salvage keeps contracts and keys; to change them, copy again after it"
        )
    return salvage(remains_of(source.backend), target, names)


def remains_of(backend: Backend) -> AbstractContextManager[Remains]:
    if isinstance(backend, LmdbBackend):
        return remains_in(backend._directory.path)
    return nullcontext(BackendRemains(backend))


def remains_in(directory: Path) -> AbstractContextManager[Remains]:
    from ...backends._lmdb.raw_store import read_directory

    return read_directory(directory)


def _check_is_empty(target: Engine) -> None:
    """Before the source is locked, which would stall a target that is the source."""
    if any(key != HEADER_KEY for key, _ in target.backend.heads(b"", b"", 2)):
        raise AlreadyExists("a salvage needs a new, empty store as its target")


def salvage(
    source: AbstractContextManager[Remains],
    target: Engine,
    names: Iterable[str] | None,
    tick: Tick = lambda: None,
) -> CopyReport:
    """One that is killed leaves no run, so none is ever there without its effects."""
    if isinstance(names, str) or not isinstance(names, Iterable | None):
        raise InvalidInput("runs must be a list of names")
    chosen = None if names is None else list(names)
    for name in chosen or ():
        check_name(name, "run name")
    _check_is_empty(target)
    target.log.require("write")
    with source as remains:
        work = _Salvage(remains, target, None if chosen is None else set(chosen), tick)
        work.read()
    return work.commit()


class _Salvage:
    def __init__(
        self, remains: Remains, target: Engine, chosen: set[str] | None, tick: Tick
    ) -> None:
        self._remains = remains
        self._target = target
        self._chosen = chosen
        self._tick = tick
        self._destination = Destination(target.backend, DamagedChunks(remains))
        self._features = _features_in(remains.header())
        self._runs: dict[str, Salvaged] = {}
        self._hidden: dict[bytes, dict[bytes, Hidden]] = defaultdict(dict)  # by family and key
        self._members: set[bytes] = set()  # the keys of runs that have belonged to a family
        self._written: dict[bytes, tuple[Head, list[Row]]] = {}
        self._lost: list[Damage] = []

    def read(self) -> None:
        for remains in self._remains.runs():
            self._tick()
            key = remains.key
            if key.startswith(heads.MEMBERS):
                self._members.add(key[1 + heads.FAMILY_BYTES :])
            elif key.startswith(heads.EFFECTS) and not heads.is_bookkeeping(key):
                hidden = Hidden.of(Found.of(remains), self._destination)
                self._hidden[heads.family_in_key(key)][key] = hidden
            elif key.startswith(heads.RUNS) or (not key and not self._read_as_hidden(remains)):
                self._read_run(Found.of(remains))
        if self._chosen and (missing := self._chosen - self._runs.keys()):
            raise NotFound(f"no run named {min(missing)!r} is left; salvage the whole store")
        families: dict[bytes, list[Salvaged]] = defaultdict(list)
        for run in self._runs.values():
            families[run.head.family].append(run)
        for members in families.values():
            self._add_family(members)
        if not self._remains.has_every_key:
            self._add_lost_and_found()

    def _read_as_hidden(self, remains: RunRemains) -> bool:
        """For rows without a key. An effect's own entries name it; a salt is of no use so."""
        first = next(Found.of(remains).records(self._destination.damaged), None)
        if first is None or (first.values and list(first.values) == ["salt"] and not first.note):
            return True
        if "effect" not in first.note or "run" not in first.note or first.position > 1:
            return False
        key = first.note["effect"]
        hidden = Hidden.of(Found.of(remains), self._destination)
        self._hidden[heads.family_in_key(key)].setdefault(key, hidden)
        return True

    def _read_run(self, found: Found) -> None:
        remains, own_name = found.remains, name_of(found)
        if self._chosen is not None and not (own_name in self._chosen and remains.is_alive):
            return
        name = own_name
        if name is None or not remains.is_alive:
            name = f"{LOST_AND_FOUND}/{(own_name or str(remains.number))[:_MAX_NAME]}"
        while name in self._runs:
            name += "+"
        run = RunSalvage(found, self._features, self._destination).run(name, self._tick)
        if name != own_name:
            if not run.rows:
                self._lost.append(Damage(own_name, [], "nothing is left of this run"))
                return
            problem = "its name is lost" if remains.is_alive else "it may have been deleted"
            self._lost.append(Damage(own_name, [], f"{problem}; what is left is now {name!r}"))
            run.outside_ids.clear()
        self._runs[name] = run
        self._lost += run.lost

    def _add_family(self, members: list[Salvaged]) -> None:
        family, keys = members[0].head.family, [heads.run_key(m.head.name) for m in members]
        hidden = self._hidden.get(family, {})
        has_effects = bool(hidden) or any(member.effects for member in members)
        is_cut_off = not members[0].knows_family and keys[0] in self._members
        salvaged = FamilySalvage(members, hidden, self._features, self._destination)
        is_unlisted = has_effects and not self._remains.has_every_key
        salvaged.run(may_lack_effects=is_cut_off or is_unlisted)
        self._written |= salvaged.runs
        self._lost += salvaged.lost
        for key, member in zip(keys, members, strict=True):
            self._written[key] = member.head, member.rows
            if salvaged.runs:
                self._written[heads.member_key(family, key)] = Head("", family=family), []
            if member.head.kind == heads.AGENT_FRAMEWORK:
                alias = Head(member.head.name, updated=now())
                self._written |= {heads.alias_key(i): (alias, []) for i in member.outside_ids}

    def _add_lost_and_found(self) -> None:
        """A job whose run is lost whole would start anew, and repeat its effects."""
        head = heads.new_head(LOST_AND_FOUND)._replace(updated=now(), features=(LOST_EFFECTS,))
        # gc spares a run that waits.
        head = head._replace(status=heads.WAITING)
        self._written.setdefault(heads.run_key(LOST_AND_FOUND), (head, []))
        problem = (
            "whole runs may be lost, so the effects of every new run are in doubt until you delete"
            f" the run {LOST_AND_FOUND!r}"
        )
        self._lost.append(Damage(None, [], problem))

    def commit(self) -> CopyReport:
        target, sink, written = self._target, self._destination, self._written
        changes = [
            change_to(key, None, head._replace(copied=head.clock))._replace(rows=rows)
            for key, (head, rows) in written.items()
        ]
        features = {feature for head, _ in written.values() for feature in head.features}
        try:
            target.backend.commit(
                [*changes, *target.log.header.changes_for(features)], sink.pending
            )
        except Conflict:
            raise StorageError("another process used the target during the salvage") from None
        names = sorted(head.name for key, (head, _) in written.items() if key[:1] == heads.RUNS)
        row_bytes = sum(len(row.data) for change in changes for row in change.rows)
        return CopyReport(names, [], sink.chunks, sink.size + row_bytes, self._lost)


def _features_in(header: bytes) -> set[str]:
    """Those that the store's records may use."""
    with suppress(Corrupt):
        check_header(header, "gc")  # what a newer release needs kept must not pass for damage
        return {feature for feature in RECORD_FEATURES if has_feature(header, feature)}
    return set(RECORD_FEATURES)
