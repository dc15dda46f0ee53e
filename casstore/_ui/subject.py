"""The step, call or question that a request is about."""

from typing import NamedTuple

from flask import request

from .._errors import NotFound
from .._inspection.records import Record, effect_record, log_entry
from .._log.view import View
from .._recorder.entries import QUESTION
from .._recorder.ledger import token_of
from .._recorder.timeline import Line, Timeline
from .context import integer, link, requested_run, run_reference, viewer


class Subject(NamedTuple):
    view: View  # of the run, though a question's record lies outside it
    record: Record
    address: dict[str, object]  # the parameters that name it for good
    line: Line | None = None  # of a call

    def link(self, page: str, **parameters: object) -> str:
        return link(page, run=run_reference(self.view.head.name), **self.address, **parameters)


def requested_subject() -> Subject:
    engine, reveal, view = viewer().engine, viewer().reveal, requested_run()
    if "effect" in request.args:
        return _effect(view, request.args["effect"])
    if "id" not in request.args:
        step = view.step(integer("step", -1))
        return Subject(view, Record(engine, view, step, reveal=reveal), {"step": step.step})
    entry, address = log_entry(view, request.args["id"]), dict[str, object](id=request.args["id"])
    if "call" not in entry.note:
        return Subject(view, Record(engine, view, entry, reveal=reveal), address)
    line = Timeline(engine, view.key).call(request.args["id"])
    if line.record.note["type"] == QUESTION:  # only its own record has the answer
        return _effect(view, token_of(line.record.note["effect"]))._replace(line=line)
    return Subject(view, Record(engine, view, line.record, reveal=reveal), address, line)


def _effect(view: View, token: str) -> Subject:
    try:
        wanted = bytes.fromhex(token)
    except ValueError:
        raise NotFound("the run has no such effect or question") from None
    record = effect_record(viewer().engine, view.head.family, wanted, reveal=viewer().reveal)
    return Subject(view, record, {"effect": token})
