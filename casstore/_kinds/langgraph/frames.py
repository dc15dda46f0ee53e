"""LangGraph's wrappers around a user's value. Rules apply inside them, never to the frame."""

from collections.abc import Callable
from typing import Any

from ..._format.tags import Tag
from ..._values.tree import Tagged, children, with_contents

# Where LangGraph's wrappers hold the user's value. Without their other parts they cannot load.
_FRAMES: dict[str, str | int] = {"Interrupt": "value", "Overwrite": "value", "Send": 1}


def frame_key(value: Any) -> str | int | None:
    if type(value) is not Tagged or value.tag not in (Tag.LANGGRAPH_ARGS, Tag.LANGGRAPH_KWARGS):
        return None
    module, name, parts = value.payload
    key = _FRAMES.get(name) if module.startswith("langgraph.") else None
    return key if key in dict(children(parts) or ()) else None


def _are_frames(value: Any) -> bool:
    return type(value) is list and bool(value) and all(map(frame_key, value))


def inside_frames(value: Any, change: Callable[[Any], Any]) -> Any:
    if _are_frames(value):
        return [inside_frames(item, change) for item in value]
    if (
        type(value) is dict
        and list(value) == ["pending_sends"]
        and _are_frames(value["pending_sends"])
    ):
        return {"pending_sends": inside_frames(value["pending_sends"], change)}
    if key := frame_key(value):
        parts = value.payload[2].copy()
        parts[key] = change(parts[key])
        return with_contents(value, [parts])
    return change(value)
