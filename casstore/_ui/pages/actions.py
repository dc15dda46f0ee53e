"""What the viewer can change. Each form is sent once the user has confirmed it."""

from typing import Any

from flask import Blueprint, render_template, request

from ..._errors import InvalidInput, NotFound
from ..._format import positions
from ..._inspection.json_text import BadJson, parse_json
from ..._recorder.entries import EFFECT, QUESTION
from ..._recorder.ledger import Effect
from ..._run import Run
from ..context import link, run_reference, viewer
from ..subject import Subject, requested_subject
from ..tree import level_at

pages = Blueprint("actions", __name__)


@pages.route("/answer", methods=["GET", "POST"])
def answer() -> str:
    subject, question = _requested(QUESTION)
    if request.method != "POST":
        return _form("answer.html", subject, question)
    _run(subject).answer(question.head.name, _value())
    return _done(subject.view.head.name, "answered")


@pages.route("/resolve", methods=["GET", "POST"])
def resolve() -> str:
    subject, effect = _requested(EFFECT)
    if request.method != "POST":
        return _form("resolve.html", subject, effect)
    if (verdict := _field("verdict")) == "applied":
        _run(subject).resolve(effect.token, result=_value())
    elif verdict == "not-applied":
        _run(subject).resolve(effect.token, applied=False)
    else:
        raise InvalidInput("say whether the effect happened")
    return _done(subject.view.head.name, verdict)


@pages.route("/fork", methods=["GET", "POST"])
def fork() -> str:
    subject = requested_subject()
    if not subject.record.manifest.is_step:
        raise InvalidInput("a fork starts from a step")
    step = subject.record.manifest.step
    if request.method != "POST":
        return render_template("fork.html", head=subject.view.head, subject=subject, step=step)
    _run(subject).fork(name := _field("name"), at=step)
    return _done(name, "forked")


def _requested(kind: str) -> tuple[Subject, Effect]:
    subject = requested_subject()
    effect = "effect" in subject.address and Effect.read(viewer().engine, subject.record.view.key)
    if not effect or effect.note.get("type") != kind:
        raise NotFound(f"the run has no such {kind}")
    return subject, effect


def _form(template: str, subject: Subject, effect: Effect) -> str:
    level = level_at(subject, (), 0, positions.END)
    head, guard = subject.view.head, viewer().engine.guard
    contract = guard.under(head.contract or effect.head.contract).contract
    lacks_key = bool(contract.encrypt) and not guard.sealer
    return render_template(template, head=head, effect=effect, level=level, lacks_key=lacks_key)


def _run(subject: Subject) -> Run:
    return viewer().store.run(subject.view.head.name)


def _field(name: str) -> str:
    """Forms come as JSON, which keeps line ends as they were typed."""
    body = request.get_json()
    if type(body) is not dict or type(text := body.get(name)) is not str:
        raise InvalidInput(f"the form lacks its {name}")
    return text


def _value() -> Any:
    if _field("format") == "text":
        return _field("value")
    try:
        return parse_json(_field("value"))
    except BadJson as error:
        raise InvalidInput(f"line {error.line}: {error}. For plain words, choose Text") from None


def _done(run: str, what: str) -> str:
    """The address to go on to."""
    return link("run", run=run_reference(run), done=what)
