"""Questions to a person. Like an effect, each has a hidden run, so an answer needs no lock."""

from contextlib import suppress
from typing import Any

from blake3 import blake3

from .._call_drafts import call_draft, call_part
from .._commands import command, store_hint
from .._engine import Engine
from .._errors import (
    AlreadyExists,
    ContractViolation,
    EffectMismatch,
    InvalidInput,
    NotFound,
    Waiting,
)
from .._format import heads
from .._format.framing import utf8
from .._format.header import REDACTIONS
from .._format.heads import Head
from .._limits import check_name
from .._log.view import stored_heads
from .._maintenance.listing import waiting_for
from . import entries
from .call import Call, Outcome
from .driving import Driver
from .identity import changed_arguments
from .ledger import TOKEN_BYTES, Effect, Overtaken, effect_write
from .outcomes import miss
from .session import Session
from .spec import Spec


def question_spec(name: str) -> Spec:
    check_name(name, "question's name")
    return Spec.of(lambda content: None, entries.QUESTION, name)


def question_key(family: bytes, name: str) -> bytes:
    """It has no salt, since the name is stored in clear anyway."""
    return heads.effect_key(family, blake3(b"question " + utf8(name)).digest(TOKEN_BYTES))


def _find_key(engine: Engine, head: Head, name: str) -> bytes:
    """A question keeps its key when its name is redacted."""
    key = question_key(head.family, name)
    if REDACTIONS not in head.features or engine.log.view(key).find_head():
        return key
    others = stored_heads(engine.backend, heads.effect_key(head.family, b""))
    wanted = [(name, heads.WAITING), (name, heads.ANSWERED)]
    found = ((other, heads.decode_head(other, stored)) for other, stored in others)
    return next((other for other, own in found if (own.name, own.status) in wanted), key)


async def identify_question(session: Session, call: Call, driver: Driver) -> None:
    head, name = session.head, call.spec.name
    call.effect_key = question_key(head.family, name)
    if REDACTIONS in head.features:
        call.effect_key = await driver.store(lambda: _find_key(session.engine, head, name))


async def run_question(session: Session, call: Call, driver: Driver) -> Outcome:
    if call.hidden is not None:
        raise ContractViolation(
            f"the contract drops part of the question {call.spec.name!r}, so its answer could pass"
            " for that of another; encrypt that part, or open the store with a key"
        )
    while True:
        with suppress(Overtaken):  # another thread or fork asked it first
            outcome = await driver.store(lambda: _ask(session, call))
            break
    for outer in call.ancestors():
        (outer.waits_for.add if outcome.failed else outer.waits_for.discard)(call.effect_key)
    return outcome


def _ask(session: Session, call: Call) -> Outcome:
    engine, ledger, key, name = session.engine, session.ledger, call.effect_key, call.spec.name
    question = Effect.read(engine, key)
    if question is None and session.replay_only:
        raise miss(session, call)
    if question and changed_arguments(
        call.spec, engine.guard.unseal, call.values, question.values, question.note
    ):
        raise EffectMismatch(
            f"the question {name!r} was asked before with other content, and its answer is for"
            " that alone; a new question needs a new name"
        )
    if question and question.head.status == heads.ANSWERED:
        if key in ledger.left_open and not session.replay_only:
            session.write([], settles=[key])
            ledger.left_open.discard(key)
        return Outcome(question.result(engine))
    if (question is None or key not in ledger.left_open) and not session.replay_only:
        draft = call.draft(entries.BEGUN)
        asked = [] if question else [effect_write(key, name, 0, heads.WAITING, draft)]
        session.log(call, draft, ledger.membership(), *asked, is_progress=True, doubts=[key])
        ledger.left_open.add(key)
    advice = how_to_answer(engine, session.name, name)
    return Outcome(error=Waiting(f"run {session.name!r} waits for an answer to {name!r}. {advice}"))


def how_to_answer(engine: Engine, run: str, name: str) -> str:
    answering = command(engine, "answer", [run, name, "ANSWER.json"])
    return f"Run {answering}{store_hint(engine)}, then start the job again"


def answer(engine: Engine, run: str, name: str, value: Any) -> None:
    check_name(name, "question's name")
    head = engine.log.view(heads.run_key(run)).read_head()
    question = Effect.read(engine, _find_key(engine, head, name))
    if question is None:
        waiting = ", ".join(map(repr, waiting_for(engine, head)))
        others = f"; it waits for {waiting}" if waiting else ""
        raise NotFound(f"run {run!r} has asked no question named {name!r}{others}")
    with suppress(Overtaken):
        if question.head.status == heads.WAITING:
            guard = engine.guard.under(question.head.contract)
            parts = question.parts() | {"result": call_part(guard, question.note, "result", value)}
            if parts["result"].drops:
                raise InvalidInput("the run's contract drops part of this answer; leave that out")
            note = {"call": name, "type": entries.QUESTION, "status": entries.OK}
            note |= {key: question.note[key] for key in [entries.REDACTED] if key in question.note}
            draft, clock = call_draft(guard, note, parts), question.head.clock
            engine.log.append(effect_write(question.key, name, clock, heads.ANSWERED, draft))
            return
    raise AlreadyExists(f"the question {name!r} of run {run!r} has already been answered")
