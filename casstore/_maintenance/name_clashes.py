"""Decides what a copy does when its target already has a run of the same name."""

from itertools import count
from typing import NamedTuple

from .._errors import AlreadyExists, NotFound
from .._format import heads
from .._format.heads import Head
from .._kinds import kind_named
from .._limits import MAX_NAME_LENGTH
from .._log.head_updates import change_to
from .._log.view import View
from ..backends import Backend, Change, Conflict
from .fork import membership
from .whole_run import alias_keys, has_members, whole_run

_SUFFIX_ROOM = 20


class Renaming(NamedTuple):
    """What keeps the target's run under a new name, in the commit that gives its name away."""

    old: str
    new: str
    changes: list[Change]
    aliases: list[bytes]  # to point at the new name


def is_behind(theirs: View, ours: View) -> bool:
    """Whether the target's run lacks something. Raises if the two have gone separate ways."""
    target, source = theirs.head, ours.head
    older, newer = (theirs, ours) if target.clock <= source.clock else (ours, theirs)
    earlier = older.head
    is_ancestor = target.family == source.family and target.kind == source.kind
    if is_ancestor and earlier.last:
        try:
            is_ancestor = newer.at(earlier.last).id == older.at(earlier.last).id
        except NotFound:  # gc dropped it; then all is well if nothing was added since a copy
            is_ancestor = earlier.clock in (earlier.copied, newer.head.copied)
    if not is_ancestor:
        raise other_history(source)
    return (target.clock, target.updated) < (source.clock, source.updated)


def other_history(head: Head) -> AlreadyExists:
    return AlreadyExists(
        f"the target has another run named {head.name!r}; delete it there first, after"
        " `casstore fork` if you want to keep it"
    )


def is_name_reused(theirs: View, source: Head) -> bool:
    """Whether the target's run is only a backup of an earlier, unrelated run of that name."""
    target = theirs.head
    if target.kind == heads.MEMORY or target.family == source.family:
        return False
    is_backup = target.copied == target.clock  # nothing was written to it in the target
    # A run that gave up the name and is still written to shares it with a run of another store.
    rival = View(theirs.backend, heads.run_key(_name_aside(source, 1))).find_head()
    return is_backup and target.updated < source.updated and rival is None


def renaming(theirs: View, source: Backend) -> Renaming:
    backend, expected = theirs.backend, theirs.stored_head
    head, rows = whole_run(theirs, lambda chunks: None)
    aliases = alias_keys(theirs) if kind_named(head.kind).has_aliases else set()
    if theirs.stored_head != expected:
        raise Conflict("the target's run changed while it was read")
    names = (_name_aside(head, number) for number in count(1))
    name = next(name for name in names if _is_free(backend, name) and _is_free(source, name))
    key = heads.run_key(name)
    changes = [change_to(key, None, head._replace(name=name))._replace(rows=rows)]
    if has_members(backend, head.family):
        changes.append(membership(backend, head.family, key))
    found = ((alias, View(backend, alias).find_head()) for alias in aliases)
    own = [alias for alias, pointer in found if pointer and pointer.name == head.name]
    return Renaming(head.name, name, changes, own)


def _name_aside(head: Head, number: int) -> str:
    name = f"{head.name[: MAX_NAME_LENGTH - _SUFFIX_ROOM]}~{head.family[:4].hex()}"
    return name if number == 1 else f"{name}-{number}"


def _is_free(backend: Backend, name: str) -> bool:
    return backend.read(heads.run_key(name), None, 0)[0] is None
