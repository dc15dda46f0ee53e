"""The rules for an Agent Framework workflow.

A field's name is a section and the keys below it, joined by dots:

    checkpoint                     the framework's bookkeeping, which holds no value of the user's
    state.KEY                      shared state, and the run's arguments
    executors.ID.KEY               what an executor saved
    conversation.ID.KEY            the same, where a stock agent or orchestrator keeps its messages
    messages.SENDER.N              the data of a message that is on its way
    requests.SENDER.N              the data of a request to a person
    tracing.SENDER.N               a message's trace baggage
    metadata
    sub.ID.<any of these>          the same for the workflow inside an executor
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from .._format import heads
from .._log.notes import Note
from .._log.segment import Item
from .._secrets.patterns import ANY_KEY, Cursor, Part, Rule
from .checkpoints import Checkpoints
from .kind import Place

CHECKPOINT, STATE, EXECUTORS, CONVERSATION = "checkpoint", "state", "executors", "conversation"
MESSAGES, REQUESTS, TRACING, SUB = "messages", "requests", "tracing", "sub"
_KWARGS, _STEPS = "kwargs", "steps"

# Keys of the shared state under which the framework keeps values of the user's.
RESERVED_PATHS: dict[str, tuple[str, ...]] = {
    "_workflow_run_kwargs": (_KWARGS,),
    "_resolved_workflow_run_kwargs": (_KWARGS,),
    "_step_cache": (_STEPS,),
    "_original_message": (MESSAGES, "input"),
}
_OWN_PATHS = (EXECUTORS, MESSAGES, REQUESTS, TRACING, _KWARGS, _STEPS, "metadata")
_WAY_TO_VALUES: dict[str, tuple[Part, ...]] = {_KWARGS: (None,), _STEPS: (ANY_KEY,)}

_UNRULED = Cursor.root((), allow_all=True)
_PART = re.compile(r"((?:\\.|[^.\\])*)\.", re.DOTALL)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)


def field_name(*parts: str) -> str:
    return ".".join(part.replace("\\", "\\\\").replace(".", "\\.") for part in parts)


def field_parts(name: str) -> list[str]:
    return [_ESCAPED.sub(r"\1", part) for part in _PART.findall(name + ".")]


def has_open_request(items: Iterable[Item]) -> bool:
    """Whether any execution's last checkpoint waits for a person."""
    last = {item.note.get("lane"): item for item in items if item.is_step}
    return any(name.startswith(f"{REQUESTS}.") for step in last.values() for name in step.names)


class AgentFramework(Checkpoints):
    name = heads.AGENT_FRAMEWORK
    has_aliases = True
    # Its checkpoints' ids and content name the workflow.
    fork_refusal = (
        "is an Agent Framework workflow, which cannot be forked;"
        " to branch it, resume the workflow from an earlier checkpoint"
    )

    def place(self, root: Cursor, note: Note, name: str) -> Place:
        return _place(root, name)


@lru_cache(maxsize=4096)
def _place(root: Cursor, name: str) -> Place:
    parts = field_parts(name) or [name]
    while len(parts) > 2 and parts[0] == SUB:
        del parts[:2]
    section, *keys = parts
    if name == CHECKPOINT:
        return Place(_UNRULED, (name,))
    if section == STATE and len(keys) == 1 and keys[0] not in RESERVED_PATHS:
        return Place(root.at(*keys) | root.at(STATE, *keys), (keys[0],))
    if section == STATE and len(keys) == 1:
        path = RESERVED_PATHS[keys[0]]
        guesses = _guesses(root, path[0])
    elif section == EXECUTORS and len(keys) == 2:
        path, guesses = tuple(parts), _guesses(root, section)
        guesses = root.at(keys[1]) | guesses.at(keys[1]) | guesses
    elif section == CONVERSATION:
        path, guesses = (MESSAGES, *keys), _guesses(root, section)
        guesses = guesses.at(EXECUTORS, *keys) | guesses.at(*parts) | guesses
    else:
        path, guesses = tuple(parts[:2]), _guesses(root, section)
    cursor = root.at(*path) | guesses
    return Place(cursor.permitted() if section == TRACING else cursor, path)


@lru_cache(maxsize=256)
def _guesses(root: Cursor, section: str) -> Cursor:
    """A value of the shared state also travels elsewhere, where it may have lost its key."""
    rules = {rule for rule, _ in root.remaining()}
    guessed = [rule._replace(parts=parts) for rule in rules for parts in _variants(rule, section)]
    return Cursor.root(guessed, allow_all=False)


def _variants(rule: Rule, section: str) -> Iterator[tuple[Part, ...]]:
    first, *rest = rule.parts
    if first == section == _KWARGS and rest:
        yield None, *rest  # the framework keeps each argument in several shapes
    tails = [rule.parts[at:] for at, part in enumerate(rule.parts) if _is_named(part)]
    if tails and rule.action == "encrypt":
        yield None, *tails[-1]
    # To encrypt too much is harmless, but to drop too much loses data.
    elif tails and rule.action == "drop" and first not in _OWN_PATHS:
        if len(tails) > 1:
            yield None, *tails[-2]
        if section != CONVERSATION:
            yield *_WAY_TO_VALUES.get(section, ()), *tails[-1]


def _is_named(part: Part) -> bool:
    return not part.isdigit() if isinstance(part, str) else part not in (None, ANY_KEY)
