"""pydantic's `ValidationError`, whose state is native and is reached only through its methods."""

import sys
from contextlib import suppress
from itertools import product
from typing import Any

from .._errors import Unserializable
from .tree import expect


def is_validation_error(cls: type) -> bool:
    return cls is getattr(sys.modules.get("pydantic_core"), "ValidationError", None)


def validation_state(error: Any) -> dict[str, Any]:
    """Two of its settings cannot be read, so each choice is tried until one gives the same."""
    state = {"title": error.title, "errors": list(map(_stored_line, error.errors()))}
    for input_type, hide_input in product(("python", "json"), (False, True)):
        state |= {"input_type": input_type, "hide_input": hide_input}
        with suppress(TypeError, ValueError, KeyError):
            back = take_validation_error(dict(state))
            if str(back) == str(error) and repr(back.errors()) == repr(error.errors()):
                return state
    raise Unserializable("pydantic cannot make this ValidationError again")


def take_validation_error(state: dict[str, Any]) -> Any:
    """Removes from `state` what it uses."""
    core, input_type = sys.modules["pydantic_core"], state.pop("input_type")
    lines = [_live_line(core, line) for line in expect(list, state.pop("errors", []))]
    return core.ValidationError.from_exception_data(
        state.pop("title", ""), lines, input_type, state.pop("hide_input", False)
    )


def _input_path(line: dict[str, Any]) -> list[str]:
    """The input is stored under its own path, so that a contract's rule for that field meets it."""
    path = list(map(str, expect(tuple, line.get("loc", ()))))
    return path[:-1] if line.get("type") == "missing" else path


def _stored_line(line: dict[str, Any]) -> dict[str, Any]:
    for key in reversed(_input_path(line)):
        line["input"] = {key: line["input"]}
    line["is_custom"] = line.pop("url", None) is None
    return line


def _live_line(core: Any, line: dict[str, Any]) -> dict[str, Any]:
    given, kind = line.get("input"), line.get("type", "")
    for key in _input_path(line):
        given = given.get(key) if type(given) is dict else None
    live = {"type": kind, "loc": line.get("loc", ()), "input": given}
    if not line.get("is_custom"):
        with suppress(TypeError, KeyError):  # a contract dropped what the message is made from
            core.PydanticKnownError(kind, line.get("ctx"))
            return live | ({"ctx": line["ctx"]} if "ctx" in line else {})
    return live | {"type": core.PydanticCustomError(kind, line.get("msg", ""), line.get("ctx"))}
