"""Turns LangGraph's older JSON serialization into its msgpack, in which rules can see fields.

No object is built on the way, so an import needs none of the user's classes.
"""

import json
from typing import Any

from langchain_core.load.mapping import OLD_CORE_NAMESPACES_MAPPING, SERIALIZABLE_MAPPING

from .._adapter import Tag
from ._codec import extension

_MOVED = {
    **SERIALIZABLE_MAPPING,
    **OLD_CORE_NAMESPACES_MAPPING,
    ("langgraph", "constants", "Send"): ("langgraph", "types", "Send"),
    ("langgraph", "constants", "Interrupt"): ("langgraph", "types", "Interrupt"),
}


def read_json(data: bytes | str) -> Any:
    """Plain data, with an extension in place of each object."""
    return json.loads(data, object_hook=_object)


def _object(value: dict[str, Any]) -> Any:
    if value.get("lc") not in (1, 2) or value.get("type") != "constructor":
        return value
    *modules, name = _MOVED.get(tuple(value["id"]), value["id"])
    module, method = ".".join(modules), value.get("method")
    args, kwargs = value.get("args") or [], value.get("kwargs") or {}
    if (module, name) == ("langgraph.types", "Send") and kwargs:
        args, kwargs = [kwargs["node"], kwargs["arg"]], {}
    if module == "builtins" and method == "fromhex":
        return bytes.fromhex(*args)
    if isinstance(method, str) and len(args) == 1:
        return extension(Tag.LANGGRAPH_METHOD, [module, name, args[0], method])
    if args and kwargs:
        return value  # msgpack has no form for it
    if not args:
        return extension(Tag.LANGGRAPH_KWARGS, [module, name, kwargs])
    if len(args) == 1:
        return extension(Tag.LANGGRAPH_SINGLE_ARG, [module, name, args[0]])
    return extension(Tag.LANGGRAPH_ARGS, [module, name, args])
