"""Why a LangGraph thread has stopped, and which of its graphs to show."""

import ast
import re
from contextlib import suppress
from typing import Any

from .._engine import Engine
from .._errors import NotFound
from .._format import heads
from .._kinds.langgraph.standing import Standing, Stop, read_standing
from .._log.index import Index
from .._log.view import View
from .._snapshots import unsealer
from .._values.plain import to_plain
from .._values.tree import read_tree
from .text import brief

_REPR = re.compile(r"([\w.]+)\((.*)\)", re.DOTALL)
_TASK_ID = re.compile(r":[^|]*")
MAX_QUESTION = 2000


class Outcome:
    """Of a thread's root graph, or of the subgraph in `lane`."""

    def __init__(self, engine: Engine, view: View, lane: str = "", *, reveal: bool = False) -> None:
        self._view, self._unseal = view, unsealer(engine, reveal)
        self.standing: Standing = read_standing(view, lane)
        errors = [self._error(stop) for stop in self.standing.errors]
        # A failure cancels the tasks beside it.
        self.errors = sorted(errors, key=lambda error: error["type"] == "CancelledError")
        self.interrupts = [i for stop in self.standing.interrupts for i in self._interrupts(stop)]

    def report(self) -> dict[str, Any]:
        return {"errors": self.errors, "interrupts": self.interrupts}

    def remark(self, length: int) -> str:
        if self.errors:
            return error_text(self.errors[0]).partition("\n")[0]
        return "; ".join(question_text(question, length) for question in self.interrupts)

    def _error(self, stop: Stop) -> dict[str, Any]:
        return {"node": stop.node} | parsed_error(self._value(stop))

    def _interrupts(self, stop: Stop) -> list[dict[str, Any]]:
        value = self._value(stop)
        return [
            {"node": stop.node, "id": one.get("id"), "value": one.get("value")}
            if type(one) is dict and one.get("$type") == "Interrupt"
            else {"node": stop.node, "id": None, "value": one}  # it is sealed, for one
            for one in (value if type(value) is list else [value])
        ]

    def _value(self, stop: Stop) -> Any:
        stored = self._view.load(stop.entry, [stop.field])[stop.field]
        return to_plain(read_tree(stored, self._unseal))


def parsed_error(stored: Any) -> dict[str, Any]:
    """LangGraph keeps only an exception's `repr`."""
    text = stored if type(stored) is str else brief(stored, MAX_QUESTION)
    if not (parts := _REPR.fullmatch(text)):
        return {"type": "Error", "message": text}
    message = parts[2]
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        if message[:1] in "'\"" and type(literal := ast.literal_eval(message)) is str:
            message = literal
    return {"type": parts[1], "message": message}


def error_text(error: dict[str, Any]) -> str:
    raised = f"{error['type']}: {error['message']}" if error["message"] else error["type"]
    return f"{error['node'] or 'a task'} raised {raised}"


def question_text(question: dict[str, Any], length: int) -> str:
    return f"{question['node'] or 'a task'} asks {brief(question['value'], length)}"


def subgraph_lane(view: View, wanted: str) -> str:
    """A namespace, or the last one that is `wanted` once its tasks' ids are left out."""
    lanes = dict.fromkeys(step.note["lane"] for step in reversed(Index(view).steps()))
    for lane in lanes:
        if wanted in (lane, subgraph_name(lane)):
            return str(lane)
    known = ", ".join(sorted(set(map(subgraph_name, filter(None, lanes))))) or "none"
    raise NotFound(f"thread {view.head.name!r} has no subgraph {wanted!r}; it has {known}")


def subgraph_name(lane: str) -> str:
    return _TASK_ID.sub("", lane)


def open_subgraphs(view: View, standing: Standing) -> list[str]:
    """The names of those that have run since the root graph's latest checkpoint."""
    if standing.checkpoint is None or standing.status == heads.FINISHED:
        return []
    names = []
    for _, lane, key in Index(view).descending():
        if key <= standing.checkpoint.note["key"]:
            break
        names.append(subgraph_name(lane))
    return sorted(set(names))
