"""Reads the messages of the model SDKs and agent frameworks, from their plain data."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .._values.plain import to_plain
from .nodes import class_of, items, key_title, opened
from .text import brief, cut

TEXT, THINKING, SYSTEM = "text", "thinking", "system"
CALL, RESULT, OTHER = "call", "result", "other"

_SEARCH_DEPTH, _SEARCH_WIDTH = 6, 200
_SAMPLED_MESSAGES = 3
_TITLE_LENGTH = 80
_ROLES = {
    **dict.fromkeys(("human", "request", "ModelRequest"), "user"),
    **dict.fromkeys(("ai", "response", "ModelResponse", "function_call", "reasoning"), "assistant"),
    "AIMessageChunk": "assistant",
    **dict.fromkeys(("tool", "function_call_output"), "tool"),
    "system": "system",
}
_CONTENT_KEYS = "content", "contents", "parts"
_ARGUMENT_KEYS = "arguments", "args", "input"
_TEXT_KEYS = "text", "thinking", "content", "output", "result", "summary"
_RESULT_TYPES = ("tool_result", "tool-return", "retry-prompt", "function_result")


class Part(NamedTuple):
    kind: str
    text: str
    name: str = ""  # of a tool


class Message(NamedTuple):
    role: str
    parts: list[Part]


class Conversation(NamedTuple):
    title: str
    path: tuple[int, ...]
    messages: list[Any]  # trees
    is_list: bool = True  # or else `path` leads to its one message

    def path_of(self, number: int) -> tuple[int, ...]:
        return (*self.path, number) if self.is_list else self.path


def conversations(tree: Any, title: str, path: tuple[int, ...]) -> Iterator[Conversation]:
    """The lists of messages, and the lone ones, near the top of a value."""
    value = opened(tree)
    if type(value) is list and any(map(_role, map(opened, value[:_SAMPLED_MESSAGES]))):
        yield Conversation(title, path, value)
    elif _role(value):
        yield Conversation(title, path, [value], is_list=False)
    elif len(path) < _SEARCH_DEPTH:
        width = _SEARCH_WIDTH if type(value) is dict else _SAMPLED_MESSAGES
        for number, (key, child) in enumerate(items(value, 0, width)):
            inner = f"{title}.{key_title(key, _TITLE_LENGTH)}"
            yield from conversations(child, inner, (*path, number))


def read_message(tree: Any, length: int) -> Message:
    """`length` limits each value that is no text. An item that is no message becomes its JSON."""
    data = to_plain(tree)
    if not (role := _role(data)):
        return Message("", [Part(OTHER, brief(data, length))])
    content = next((data[key] for key in _CONTENT_KEYS if key in data), [data])
    parts = [_part(block, length) for block in (content if type(content) is list else [content])]
    if type(calls := data.get("tool_calls")) is list and not any(p.kind == CALL for p in parts):
        parts += [_part(call, length) for call in calls]
    parts = [part for part in parts if part.text or part.kind != TEXT]
    if role == "tool":
        name = _text(data.get("name"), _TITLE_LENGTH)
        parts = [Part(RESULT, part.text, part.name or name) for part in parts]
    elif parts and all(part.kind == RESULT for part in parts):
        role = "tool"
    return Message(cut(role, _TITLE_LENGTH), parts)


def _role(data: Any) -> str:
    """Empty unless it is a message."""
    if type(data) is not dict:
        return ""
    has_content = any(key in data for key in (*_CONTENT_KEYS, "tool_calls"))
    if has_content and type(role := data.get("role")) is str:
        return role
    if not (has_content or "call_id" in data or "summary" in data):
        return ""
    marks = data.get("type"), data.get("kind"), class_of(data)
    return next((_ROLES[mark] for mark in marks if type(mark) is str and mark in _ROLES), "")


def _part(block: Any, length: int) -> Part:
    if type(block) is not dict:
        return Part(TEXT, _text(block, length))
    block = block["function"] if type(block.get("function")) is dict else block
    kind = _text(block.get("part_kind") or block.get("type"), _TITLE_LENGTH)
    name = _text(block.get("tool_name") or block.get("name"), _TITLE_LENGTH)
    if name and kind not in _RESULT_TYPES and (arguments := _first(block, _ARGUMENT_KEYS)):
        return Part(CALL, _text(arguments[0], length), name)
    if not (found := _first(block, _TEXT_KEYS)):
        return Part(OTHER, brief(block, length))
    if kind in _RESULT_TYPES:
        return Part(RESULT, _text(found[0], length), name)
    if kind == "system-prompt":
        return Part(SYSTEM, _text(found[0], length))
    is_thought = "thinking" in kind or "reasoning" in kind
    return Part(THINKING if is_thought else TEXT, _text(found[0], length))


def _first(block: dict[str, Any], keys: tuple[str, ...]) -> list[Any]:
    return [block[key] for key in keys if block.get(key) is not None][:1]


def _text(value: Any, length: int) -> str:
    if type(value) is list and all(type(b) is dict and type(b.get("text")) is str for b in value):
        return "\n".join(block["text"] for block in value)
    return "" if value is None else value if type(value) is str else brief(value, length)
