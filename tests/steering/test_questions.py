import asyncio
import contextlib
import dataclasses
import time

import pydantic
import pytest

import casstore
from tests.support.crashing import die, in_child, killed, start

from .jobs import tools_for


def refund(location, tally, cents=500, **options):
    read, _, _, pay = tools_for(tally)
    with casstore.open(location, **options) as store, store.record("refund") as run:
        run.resume({})
        read("complaint")
        return run.ask("approve", {"cents": cents}) and pay("refund", cents)


def answer(location, value, name="approve", **options):
    with casstore.open(location, **options) as store:
        store.run("refund").answer(name, value)


def standing(store):
    return [(run.status, run.waiting_for) for run in store.runs()]


@pytest.mark.parametrize(("given", "result"), [(True, {"receipt": "refund"}), (None, None)])
def test_a_job_waits_for_its_answer_and_then_goes_on(location, tally, given, result):
    for _ in range(2):
        with pytest.raises(casstore.Waiting, match=r"casstore answer refund approve ANSWER\.json"):
            in_child(refund, location, tally)
    with casstore.open(location) as store:
        assert standing(store) == [("waiting", ("approve",))]
        [question] = store.run("refund").calls(status="waiting")
        assert (question.kind, question.args) == ("question", {"content": {"cents": 500}})
        assert store.gc(idle=0, keep_last=1).dropped_runs == []
        in_child(answer, location, given)
        assert standing(store) == [("waiting", ())]
        assert store.gc(idle=0).dropped_runs == []

        assert in_child(refund, location, tally) == in_child(refund, location, tally) == result

        assert (tally["read"], tally["pay"]) == (1, bool(given))
        [question] = store.run("refund").calls(name="approve")
        assert (question.status, question.result) == ("done", given)
        assert store.verify().ok
        assert store.gc(idle=0).dropped_runs == ["refund"]


def test_an_approval_of_500_never_approves_900(path, tally):
    with pytest.raises(casstore.Waiting):
        refund(path, tally)
    for step in (lambda: None, lambda: answer(path, True)):
        step()
        with pytest.raises(casstore.EffectMismatch, match="'approve' was asked before"):
            in_child(refund, path, tally, 900)
    assert tally["pay"] == 0


def test_a_second_answer_and_an_answer_to_nothing_are_refused(path, tally):
    with pytest.raises(casstore.NotFound, match="no run named 'refund'"):
        answer(path, True)
    with pytest.raises(casstore.Waiting):
        refund(path, tally)
    with pytest.raises(casstore.NotFound, match="no question named 'aprove'; it waits for 'appr"):
        answer(path, True, "aprove")
    with pytest.raises(casstore.Unserializable):
        answer(path, object())
    answer(path, False)
    with pytest.raises(casstore.AlreadyExists, match="already been answered"):
        answer(path, True)
    assert refund(path, tally) is False


def answer_and_tell(location, tally, value):
    with contextlib.suppress(casstore.AlreadyExists):
        answer(location, value)
        tally.add(f"won {value}")


def test_one_of_many_answers_wins_while_another_process_holds_the_run(location, tally):
    with casstore.open(location) as store, store.record("refund") as run:
        with pytest.raises(casstore.Waiting):
            run.ask("approve")
        people = [start(answer_and_tell, location, tally, n) for n in range(4)]
        while any(person.is_alive() for person in people):
            run.save({"at": time.time()})
            store.gc()
        assert [person.exitcode for person in people] == [0] * 4
        assert tally.lines() == [f"won {run.ask('approve')}"]


def test_a_question_outlives_a_kill_and_an_idle_gc(path, store):
    def job():
        with casstore.open(path) as own, own.record("refund") as run:
            run.resume({})
            with contextlib.suppress(casstore.Waiting):
                run.ask("approve")
            run.save({"n": 1})
            run.save({"n": 2})
            die()

    killed(job)
    assert standing(store) == [("failed", ("approve",))]
    answer(path, "yes")
    assert store.gc(idle=0, keep_last=1).dropped_runs == []
    assert [call.result for call in store.run("refund").calls()] == ["yes"]


def review(path, tally, how):
    read = tools_for(tally)[0]

    @casstore.tool
    def decide(doc):
        text = read(doc)
        try:
            return text, run.ask(f"approve {doc}", text)
        except casstore.Waiting:
            if how == "the tool catches it":
                return None
            raise

    with casstore.open(path) as store, store.record("refund") as run:
        state = run.resume({})
        for doc in "abab":  # the second round is a retry in this process
            with contextlib.suppress(*[casstore.Waiting] * (how == "the job catches it")):
                state[doc] = state.get(doc) or decide(doc)
            run.save(state)
        return state


@pytest.mark.parametrize("how", ["it escapes", "the tool catches it", "the job catches it"])
def test_waiting_is_not_the_outcome_of_a_tool_and_its_inner_calls_are_paid_once(path, tally, how):
    for doc in "ab":
        with contextlib.suppress(casstore.Waiting):
            assert not in_child(review, path, tally, how).get(doc)
        with casstore.open(path) as store:
            store.gc(keep_last=1)
        answer(path, doc.upper(), f"approve {doc}")
    assert in_child(review, path, tally, how) == {"a": ("text of a", "A"), "b": ("text of b", "B")}
    assert tally["read"] == 2


def test_a_tool_that_polls_until_its_answer_comes_has_an_outcome(store, tally):
    @casstore.tool
    def poll():
        tally.add("poll")
        with pytest.raises(casstore.Waiting):
            run.ask("approve")
        run.answer("approve", 7)
        return run.ask("approve")

    for _ in range(2):
        with store.record("refund") as run:
            assert poll() == 7
    assert tally["poll"] == 1


def test_tasks_wait_together(store):
    async def job():
        async with store.record("refund") as run, asyncio.TaskGroup() as group:
            asked = [group.create_task(run.aask(name)) for name in ("legal", "legal")]
        return [task.result() for task in asked]

    with pytest.raises(ExceptionGroup):
        asyncio.run(job())
    assert standing(store) == [("waiting", ("legal",))]
    asyncio.run(store.run("refund").aanswer("legal", 1))
    assert asyncio.run(job()) == [1, 1]


def test_the_contract_covers_questions_and_answers(path, tally):
    contract = casstore.Contract(encrypt=["approve.result"], drop=["**.cents", "**.pin"])
    options = {"contract": contract, "key": bytes(32)}
    with pytest.raises(casstore.ContractViolation, match="drops part of the question"):
        refund(path, tally, contract=contract)
    with pytest.raises(casstore.Waiting):
        refund(path, tally, **options)
    with pytest.raises(casstore.MissingKey):
        answer(path, "yes")
    with pytest.raises(casstore.InvalidInput, match="drops part of this answer"):
        answer(path, {"pin": 1234}, key=bytes(32))
    answer(path, "yes", key=bytes(32))
    with pytest.raises(casstore.EffectMismatch):
        refund(path, tally, 900, **options)
    assert refund(path, tally, **options)
    with casstore.open(path) as store, pytest.raises(casstore.MissingKey):
        _ = next(store.run("refund").calls(name="approve")).result


def test_questions_and_later_answers_reach_copies_and_exports(new_location, tmp_path, tally):
    source, copy, imported = (new_location() for _ in range(3))
    with pytest.raises(casstore.Waiting):
        refund(source, tally)
    with casstore.open(source) as store, casstore.open(copy) as target:
        store.copy(target)
        assert standing(target) == [("waiting", ("approve",))]
        answer(source, True)
        store.copy(target)
        store.export_file(tmp_path / "export")
    with casstore.open(imported) as target:
        target.import_file(tmp_path / "export")
    assert refund(copy, tally) == refund(imported, tally) == {"receipt": "refund"}


def test_a_question_is_not_forgotten_or_asked_outside_the_block(path, store, tally):
    with pytest.raises(casstore.Waiting):
        refund(path, tally)
    run = store.run("refund")
    with pytest.raises(casstore.InvalidInput, match="it is a question"):
        run.forget(*run.calls(name="approve"))
    with pytest.raises(casstore.InvalidInput, match="`with` block"):
        store.record("refund").ask("approve")


@dataclasses.dataclass
class Refund:
    cents: int = dataclasses.field(compare=False)


class PrivateRefund(pydantic.BaseModel):
    _cents: int = 0

    def __init__(self, cents):
        super().__init__()
        self._cents = cents


@pytest.mark.parametrize("refund", [Refund, PrivateRefund])
def test_every_stored_field_is_part_of_a_question(store, refund):
    with store.record("job") as run:
        with pytest.raises(casstore.Waiting):
            run.ask("approve", refund(500))
        run.answer("approve", True)
        assert run.ask("approve", refund(500))
        with pytest.raises(casstore.EffectMismatch):
            run.ask("approve", refund(900))
