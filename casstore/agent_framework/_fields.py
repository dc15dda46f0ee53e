"""Splits a checkpoint into the framework's bookkeeping and one field for each value of the user's.

A contract can then rule on every such value, and needs no entry for the rest. The bookkeeping is
the checkpoint itself, with a field's name where a message's data was. `layouts/agent_framework.py`
lists the names.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Set
from typing import Any, NamedTuple

from agent_framework import (
    SubWorkflowRequestMessage,
    SubWorkflowResponseMessage,
    WorkflowCheckpoint,
    WorkflowEvent,
    WorkflowMessage,
)
from agent_framework.exceptions import WorkflowCheckpointException

from .. import Corrupt, Unserializable
from .._adapter import agent_framework_paths as layout

Fields = dict[str, Any]

_HEADER = {
    "workflow_name",
    "graph_signature_hash",
    "checkpoint_id",
    "previous_checkpoint_id",
    "timestamp",
    "iteration_count",
    "version",
}
_EXECUTOR_STATE, _EDGE_STATE = "_executor_state", "_edge_state"
# Where the keys that stay were, among all the keys of the state or of an executor's.
_STATE_ORDER, _EXECUTOR_ORDER = "state_order", "executor_order"
_COUNTERS_AND_IDS = ("_routed_workflow_run_kwargs", "_step_cache_auto_request_info_counts")
_REQUESTS, _SUB_WORKFLOW = "pending_request_info_events", "sub_workflow_checkpoint"
# These carry a request between a sub-workflow and its parent.
_RELAYS = (SubWorkflowRequestMessage, SubWorkflowResponseMessage)


class _Stock(NamedTuple):
    """The keys that one of the framework's own executors saves. A subclass may add others."""

    known_by: Set[str]
    conversation: Set[str]
    bookkeeping: Set[str]


_AGENT = _Stock(
    known_by={"cache", "full_conversation", "agent_session"},
    conversation={
        *("cache", "full_conversation", "agent_session"),
        *("pending_agent_requests", "pending_responses_to_agent"),
    },
    bookkeeping={"pending_request_order", "_autonomous_mode_turns"},
)
_ORCHESTRATOR = _Stock(
    known_by={"conversation", "round_index", "orchestrator_name"},
    conversation={
        *("conversation", "metadata", "task", "cache", "session"),
        *("magentic_context", "task_ledger", "progress_ledger", "manager_state"),
    },
    bookkeeping={"round_index", "orchestrator_name", "terminated"},
)
_CUSTOM = _Stock(set(), set(), set())


def split(checkpoint: WorkflowCheckpoint) -> Fields:
    fields: Fields = {}
    fields[layout.CHECKPOINT] = _Splitter(fields, ()).checkpoint(checkpoint)
    return fields


def join(fields: Fields) -> WorkflowCheckpoint:
    return _Joiner(fields, ()).checkpoint(fields[layout.CHECKPOINT])


class _Splitter:
    """Each method moves the user's values into `fields`, and returns what is left."""

    def __init__(self, fields: Fields, prefix: tuple[str, ...]) -> None:
        self._fields = fields
        self._prefix = prefix
        self._counts: Counter[tuple[str, str]] = Counter()
        self._executor_order: dict[str, list[int]] = {}

    def checkpoint(self, checkpoint: WorkflowCheckpoint) -> dict[str, Any]:
        if type(checkpoint) is not WorkflowCheckpoint:
            raise Unserializable(f"expected a WorkflowCheckpoint, not {type(checkpoint).__name__}")
        rest: dict[str, Any] = {}
        for name, value in checkpoint.to_dict().items():
            if name in _HEADER:
                rest[name] = value
            elif name == "messages":
                rest[name] = self._mailboxes(_expect_dict_of(list, value, name))
            elif name == _REQUESTS:
                events = _expect_dict_of(object, value, name)
                rest[name] = {key: self._request(event) for key, event in events.items()}
            elif name == "state":
                rest[name] = self._state(_expect_dict_of(object, value, name))
                rest[_STATE_ORDER] = _places(rest[name], value)
                rest[_EXECUTOR_ORDER] = self._executor_order
            elif not (name == "metadata" and _is_empty(value, dict)):
                self._lift(value, name)
        return rest

    def _state(self, state: dict[str, Any]) -> dict[str, Any]:
        rest = {}
        for key, value in state.items():
            if key == _EXECUTOR_STATE and _are_executor_states(value):
                value = {owner: self._executor(owner, saved) for owner, saved in value.items()}
            elif key == _EDGE_STATE and _are_edge_states(value):
                value = {e: {"buffer": self._mailboxes(s["buffer"])} for e, s in value.items()}
            elif not _is_bookkeeping(key, value):
                self._lift(value, layout.STATE, key)
                continue
            rest[key] = value
        return rest

    def _executor(self, owner: str, saved: dict[str, Any]) -> dict[str, Any]:
        stock = next(s for s in (_AGENT, _ORCHESTRATOR, _CUSTOM) if s.known_by <= saved.keys())
        rest = {}
        for key, value in saved.items():
            if key == _SUB_WORKFLOW and type(value) is WorkflowCheckpoint:
                inner = _Splitter(self._fields, (*self._prefix, layout.SUB, owner))
                rest[key] = inner.checkpoint(value)
            elif key in stock.bookkeeping:
                rest[key] = value
            elif key not in stock.conversation:
                self._lift(value, layout.EXECUTORS, owner, key)
            elif _is_empty(value, list) or _is_empty(value, dict):
                rest[key] = value
            else:
                self._lift(value, layout.CONVERSATION, owner, key)
        if rest:
            self._executor_order[owner] = _places(rest, saved)
        return rest

    def _mailboxes(self, messages: dict[str, list[Any]]) -> dict[str, list[Any]]:
        return {sender: [self._message(sender, m) for m in box] for sender, box in messages.items()}

    def _message(self, sender: str, message: Any) -> Any:
        if type(message) is not WorkflowMessage:
            return self._lift_next(message, layout.MESSAGES, sender)
        rest: Any = copy.copy(message)
        rest.data = self._data(sender, message.data)
        if message.original_request_info_event is not None:
            rest.original_request_info_event = self._request(message.original_request_info_event)
        if any(context.keys() - {"traceparent"} for context in message.trace_contexts or ()):
            rest.trace_contexts = self._lift_next(message.trace_contexts, layout.TRACING, sender)
        return rest

    def _data(self, sender: str, data: Any) -> Any:
        if type(data) not in _RELAYS:
            return self._lift_next(data, layout.MESSAGES, sender)
        rest = copy.copy(data)
        rest.source_event = self._request(data.source_event)
        if type(data) is SubWorkflowResponseMessage:
            rest.data = self._lift_next(data.data, layout.MESSAGES, sender)
        return rest

    def _request(self, event: Any) -> Any:
        if type(event) is not WorkflowEvent or event.type != "request_info":
            return self._lift_next(event, layout.REQUESTS, "unknown")
        rest = copy.copy(event)
        rest.data = self._lift_next(event.data, layout.REQUESTS, event.source_executor_id)
        return rest

    def _lift_next(self, value: Any, section: str, sender: str) -> str:
        number = self._counts[section, sender]
        self._counts[section, sender] += 1
        return self._lift(value, section, sender, str(number))

    def _lift(self, value: Any, *parts: str) -> str:
        name = layout.field_name(*self._prefix, *parts)
        self._fields[name] = value
        return name


class _Joiner:
    """A field may be missing, since a contract can drop it."""

    def __init__(self, fields: Fields, prefix: tuple[str, ...]) -> None:
        self._fields = fields
        self._prefix = prefix

    def checkpoint(self, rest: dict[str, Any]) -> WorkflowCheckpoint:
        state: dict[str, Any] = {}
        executors: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for name, value in self._fields.items():
            parts = layout.field_parts(name)
            if name == layout.CHECKPOINT or tuple(parts[: len(self._prefix)]) != self._prefix:
                continue
            match parts[len(self._prefix) :]:
                case [layout.STATE, key]:
                    state[key] = value
                case [layout.EXECUTORS | layout.CONVERSATION, owner, key]:
                    executors[owner][key] = value
                case [attribute]:
                    rest[attribute] = value
        kept, order = rest["state"], rest.pop(_EXECUTOR_ORDER)
        for owner, saved in kept.get(_EXECUTOR_STATE, {}).items():
            saved = _woven(executors[owner], self._executor(owner, saved), order.get(owner, []))
            kept[_EXECUTOR_STATE][owner] = saved
        for edge in kept.get(_EDGE_STATE, {}).values():
            edge["buffer"] = self._mailboxes(edge["buffer"])
        rest["state"] = _woven(state, kept, rest.pop(_STATE_ORDER))
        rest["messages"] = self._mailboxes(rest["messages"])
        requests = {key: self._request(event) for key, event in rest[_REQUESTS].items()}
        rest[_REQUESTS] = {key: event for key, event in requests.items() if event is not None}
        try:
            return WorkflowCheckpoint.from_dict(rest)
        except WorkflowCheckpointException as error:
            raise Corrupt(f"a stored checkpoint is malformed: {error}") from error

    def _executor(self, owner: str, rest: dict[str, Any]) -> dict[str, Any]:
        if _SUB_WORKFLOW in rest:
            inner = _Joiner(self._fields, (*self._prefix, layout.SUB, owner))
            rest[_SUB_WORKFLOW] = inner.checkpoint(rest[_SUB_WORKFLOW])
        return rest

    def _mailboxes(self, rest: dict[str, list[Any]]) -> dict[str, list[Any]]:
        return {
            sender: [self._message(m) for m in box if not self._was_dropped(m)]
            for sender, box in rest.items()
        }

    def _was_dropped(self, rest: Any) -> bool:
        if type(rest) is str:
            return rest not in self._fields
        return type(rest) is not SubWorkflowRequestMessage and self._was_dropped(rest.data)

    def _message(self, rest: Any) -> Any:
        if type(rest) is str:
            return self._fields[rest]
        rest.data = self._data(rest.data)
        if rest.original_request_info_event is not None:
            rest.original_request_info_event = self._request(rest.original_request_info_event)
        if type(rest.trace_contexts) is str:
            rest.trace_contexts = self._fields.get(rest.trace_contexts)
        return rest

    def _data(self, rest: Any) -> Any:
        if type(rest) is str:
            return self._fields[rest]
        rest.source_event = self._request(rest.source_event)
        if type(rest) is SubWorkflowResponseMessage:
            rest.data = self._fields[rest.data]
        return rest

    def _request(self, rest: Any) -> Any:
        if type(rest) is str:
            return self._fields.get(rest)
        rest.data = self._fields.get(rest.data)
        return rest


def _places(kept: dict[str, Any], whole: dict[str, Any]) -> list[int]:
    return [at for at, key in enumerate(whole) if key in kept]


def _woven(lifted: dict[str, Any], kept: dict[str, Any], places: list[int]) -> dict[str, Any]:
    items = list(lifted.items())
    for place, item in zip(places, kept.items(), strict=True):
        items.insert(place, item)
    return dict(items)


def _is_bookkeeping(key: str, value: Any) -> bool:
    is_unused = value is None or _is_empty(value, dict)
    return key in _COUNTERS_AND_IDS or (key in layout.RESERVED_PATHS and is_unused)


def _are_executor_states(value: Any) -> bool:
    return _is_dict_of(dict, value) and all(_is_dict_of(object, saved) for saved in value.values())


def _are_edge_states(value: Any) -> bool:
    return _is_dict_of(dict, value) and all(
        list(edge) == ["buffer"] and _is_dict_of(list, edge["buffer"]) for edge in value.values()
    )


def _is_dict_of(kind: type, value: Any) -> bool:
    return type(value) is dict and all(
        type(key) is str and kind in (object, type(item)) for key, item in value.items()
    )


def _is_empty(value: Any, kind: type) -> bool:
    return type(value) is kind and not value


def _expect_dict_of(kind: type, value: Any, name: str) -> Any:
    if not _is_dict_of(kind, value):
        raise Unserializable(f"a checkpoint's {name} must be a dict from str to {kind.__name__}")
    return value
