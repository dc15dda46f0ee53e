"""From what a caller saves or updates to the writes that store it as a step."""

from collections.abc import Iterable, Mapping, Set
from operator import index
from typing import Any, NamedTuple, NoReturn, SupportsIndex

import ormsgpack

from ._engine import Engine
from ._errors import ContractViolation, InvalidInput, NotFound, Outdated, Unserializable
from ._format import positions
from ._format.heads import Head
from ._guard import Guard
from ._limits import check_name
from ._log.operations import Draft, Expect, Write
from ._values.encode import Encoder
from ._values.folder import Folder
from ._values.secret import Secret
from ._values.tree import read_tree

Label = str | Secret[str] | None

_RACED = "another step got in first"


class Update(NamedTuple):
    draft: Draft
    # The lists that the contract must see whole, such as one that it seals. Their new items are in
    # the draft, or else here if the rules depend on indexes, which are not known yet.
    items: Mapping[str, list[Any]]


def state_draft(guard: Guard, state: object, label: Label) -> Draft:
    if type(state) is not dict:
        raise Unserializable(f"a state must be a dict with str keys, not {type(state).__name__}")
    if label is not None:
        text = label.get_secret_value() if hasattr(label, "get_secret_value") else label
        check_name(text, "label", allow_empty=True)
    return guard.draft(state, {} if label is None else {"label": label}, is_step=True)


def update_draft(
    guard: Guard, fields: object, append: object, remove: Iterable[str], label: Label
) -> Update:
    draft = state_draft(guard, {} if fields is None else fields, label)
    append, removed = {} if append is None else append, field_names(remove, "remove")
    if type(append) is not dict or any(type(v) not in (list, tuple) for v in append.values()):
        raise InvalidInput("append must be a dict from field names to lists of new items")
    named = [*(fields if type(fields) is dict else ()), *append, *dict.fromkeys(removed)]
    if len(set(named)) < len(named):
        twice = next(name for name in named if named.count(name) > 1)
        raise InvalidInput(f"{twice!r} is in more than one of fields, append and remove")
    lists = {name: list(items) for name, items in append.items()}
    whole = {
        name: items if guard.has_rules_by_index(name) else []
        for name, items in lists.items()
        if type(name) is str and not guard.can_extend(name)  # the draft refuses any other name
    }
    added = guard.draft({n: [] if whole.get(n) else lists[n] for n in lists}, {}, is_step=True)
    appended = {name: bytes(data) for name, data in added.values.items()}
    draft = _joined(draft, added._replace(values={}))
    draft = draft._replace(merge=True, appended=appended, removed=removed)
    if not whole:
        return Update(draft, {})
    encoder = Encoder(ormsgpack.Fragment, lower_folder=_refuse_folder)
    return Update(draft, read_tree(encoder.encode(whole)))


def _refuse_folder(folder: Folder) -> NoReturn:
    """Its files must be read now, under rules that are not known until its index is."""
    raise ContractViolation(
        f"cannot append {folder!r} to a list in which the contract names an index; save the whole"
        " list"
    )


def with_whole_lists(
    engine: Engine, guard: Guard, write: Write, items: Mapping[str, list[Any]]
) -> Write:
    """Its step gets the stored lists with `items` added, and is refused if it is not the next."""
    engine.log.wait_for_queued(write.key)
    *earlier, step = write.drafts
    head, known, stored = _latest_lists(engine, guard, write.key, items.keys(), step.after)
    lists, filtered = {}, {}
    for name, unfiltered in items.items():
        start = stored.get(name, []) + guard.filtered_items(name, step.appended[name])
        lists[name], filtered[name] = start + unfiltered, len(start)
    extended = {name: step.appended[name] for name in step.appended.keys() & known - lists.keys()}
    made = {name: data for name, data in step.appended.items() if name not in extended}
    step = step._replace(values={**step.values, **made}, appended=extended)  # in the order given
    step = _joined(step, guard.draft(lists, {}, is_step=True, filtered=filtered))
    # The id counts too: a run that was deleted and made again has the same step numbers.
    latest = {"latest": head.latest, "parent": head.parent} if head else {"latest": 0}
    is_next = Expect(latest, Raced, _RACED)
    return write._replace(drafts=[*earlier, step], expect=[*write.expect, is_next])


def _latest_lists(
    engine: Engine, guard: Guard, key: bytes, names: Set[str], after: int
) -> tuple[Head | None, set[str], dict[str, list[Any]]]:
    """The head, the names of the latest step's fields, and those of its lists that are wanted."""
    view = engine.log.view(key)
    head = view.find_head()
    if not head or head.latest <= after:
        return head, set(), {}
    try:
        manifest = view.step(-1)
        values = view.load(manifest, names & set(manifest.names))
    except NotFound:
        if view.find_head() == head:
            raise
        raise Raced(_RACED) from None
    for name, data in values.items():
        guard.check(view.head, manifest, name, data)
    return head, set(manifest.names), {n: guard.filtered_items(n, v) for n, v in values.items()}


class Raced(Outdated):
    """Another step was stored between the read of a list and the write of the longer one."""


def expecting(step: int, run: str) -> Expect:
    is_int = isinstance(step, SupportsIndex) and not isinstance(step, bool)
    if not (is_int and 0 <= index(step) <= positions.MAX_STEP):
        raise InvalidInput(f"if_step must be the number of a step, from 0 up, not {step!r}")
    message = f"step {step} is not the latest of run {run!r}; nothing was stored"
    return Expect({"latest": positions.of_step(index(step))}, Outdated, message)


def field_names(fields: Iterable[str], parameter: str) -> list[str]:
    names = list(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else None
    if names is None or any(type(name) is not str for name in names):
        raise InvalidInput(f"{parameter} must be a list of top-level field names")
    return names


def _joined(draft: Draft, more: Draft) -> Draft:
    dropped = sorted({*draft.note.get("dropped", ()), *more.note.get("dropped", ())})
    return draft._replace(
        values={**draft.values, **more.values},
        note=draft.note | ({"dropped": dropped} if dropped else {}),
        features=draft.features | more.features,
        files=[*draft.files, *more.files],
    )
