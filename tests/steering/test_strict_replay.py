import asyncio
import contextlib

import pytest

import casstore
from tests.support.crashing import die, in_child, killed

from .jobs import batch, process, tools_for


@casstore.tool
def model(prompt):
    return prompt[::-1]


def chat(run, prompts=("one", "two"), note="plain", saves=2):
    state = run.resume({"replies": []})
    for prompt in prompts[len(state["replies"]) :]:
        state["replies"].append({"text": model(prompt), "note": note})
        if len(state["replies"]) <= saves:
            run.save(state)


def record_chat(location, **options):
    with casstore.open(location, **options) as store, store.record("chat") as run:
        chat(run)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"prompts": ("one", "TWO")}, "differs in the argument 'prompt'"),
        ({"prompts": ("one", "two", "two")}, "not this often"),
        ({"prompts": ("one",)}, r"never made: 'model' \(1\.1\)"),
        ({"note": "other"}, r"differs from step 0 of run 'chat' in replies\.0\.note"),
        ({"saves": 1}, "never saved, from step 1 on"),
    ],
)
def test_a_changed_prompt_call_or_state_fails(location, change, cause):
    in_child(record_chat, location)
    with casstore.open(location) as store:
        before = list(store.runs())
        with store.replay("chat") as run:
            chat(run)
        with pytest.raises(casstore.ReplayMiss, match=cause), store.replay("chat") as run:
            chat(run, **change)
        assert list(store.runs()) == before


def test_states_need_not_be_compared(path, store):
    record_chat(path)
    with store.replay("chat", states=False) as run:
        chat(run, note="other", saves=1)
    with pytest.raises(casstore.ReplayMiss, match="never made"), store.replay("chat", states=False):
        pass


@pytest.mark.parametrize("instead", [None, RuntimeError("the model is down")])
def test_a_job_that_swallows_the_miss_still_fails(path, store, instead):
    record_chat(path)
    with pytest.raises(casstore.ReplayMiss, match="'prompt'"), store.replay("chat") as run:
        chat(run)
        with contextlib.suppress(Exception):
            model("three")
        if instead:
            raise instead


def test_a_run_that_was_killed_and_resumed_replays_as_one(path, store, tally):
    for doc in "13":
        killed(batch, path, tally, 5, dies_at=doc)
    in_child(batch, path, tally, 5)
    paid = tally.lines()
    with store.replay("job") as run:
        process(run, tally, 5)
    assert tally.lines() == paid


def test_a_job_without_resume_that_was_killed_replays_as_one(path, store):
    def job(run, dies_at=None):
        for n in range(3):
            run.save({"reply": model(f"prompt {n}")})
            if n == dies_at:
                die()

    def recorded(dies_at=None):
        with casstore.open(path) as own, own.record("job") as run:
            job(run, dies_at)

    killed(recorded, 1)
    recorded()
    with store.replay("job") as run:
        job(run)


def test_the_last_pass_from_the_start_is_what_counts(path, store, tally):
    batch(path, tally, 12)
    killed(batch, path, tally, 12, version=2, from_start=True, dies_at="4")
    with pytest.warns(casstore.ReplayWarning, match="'summarize' is paid for again"):
        batch(path, tally, 12, version=2)
    with store.replay("job") as run:
        process(run, tally, 12, version=2)
    with pytest.raises(casstore.ReplayMiss, match=r"done\.0"), store.replay("job") as run:
        process(run, tally, 12)


def test_an_effect_is_checked_and_never_run(store, tally):
    pay = tools_for(tally)[3]
    with store.record("job"):
        pay("inv-1", 5)
    for calls, cause in [([], "never made: 'pay'"), ([("inv-1", 9)], "cents"), ([(2, 5)], "pay")]:
        with pytest.raises(casstore.ReplayMiss, match=cause), store.replay("job"):
            for arguments in calls:
                pay(*arguments)
    assert tally["pay"] == 1


def test_answers_replay_and_nothing_can_be_written(store):
    with pytest.raises(casstore.Waiting), store.record("job") as run:
        run.ask("approve", 500)
    with pytest.raises(casstore.Waiting), store.replay("job") as run:
        with pytest.raises(casstore.InvalidInput, match="writes nothing"):
            run.answer("approve", False)
        run.ask("approve", 500)
    store.run("job").answer("approve", True)
    with store.replay("job") as run:
        assert run.ask("approve", 500)
    with pytest.raises(casstore.ReplayMiss, match="other content"), store.replay("job") as run:
        run.ask("approve", 900)
    with pytest.raises(casstore.ReplayMiss, match="never made: 'approve'"), store.replay("job"):
        pass


def test_updates_tasks_and_maps_replay(store):
    async def job(recording, last="end"):
        async with recording as run:
            run.resume({})
            replies = await asyncio.gather(*(asyncio.to_thread(model, p) for p in ("ab", "cd")))
            await run.aupdate({"draft": 1}, append={"replies": replies})
            run.update(append={"replies": [*run.map(model, ["ef", "gh"]), last]}, remove=["draft"])

    asyncio.run(job(store.record("job")))
    asyncio.run(job(store.replay("job")))
    with pytest.raises(casstore.ReplayMiss, match=r"step 1 of run 'job' in replies\.4"):
        asyncio.run(job(store.replay("job"), "other"))


def test_a_contract_holds_without_being_given_again(path):
    contract = casstore.Contract(encrypt=["replies.*.text"], drop=["**.note"])
    record_chat(path, contract=contract, key=bytes(32))
    with casstore.open(path, key=bytes(32)) as store, store.replay("chat") as run:
        chat(run, note="dropped anyway")


def test_a_missing_or_thinned_run_is_refused(path, store):
    with pytest.raises(casstore.NotFound), store.replay("chat"):
        pass
    record_chat(path)
    store.gc(keep_last=1)
    with pytest.raises(casstore.ReplayMiss, match="gc has dropped"), store.replay("chat"):
        pass


def test_a_save_that_was_unsafe_may_be_safe_in_the_replay(store):
    async def job(recording, mark=""):
        turns = [asyncio.Event() for _ in range(4)]

        @casstore.tool
        async def slow(n):
            await turns[n].wait()
            return n

        async with recording as run:
            state = run.resume({})
            tasks = [asyncio.create_task(slow(n)) for n in range(3)]
            for n, task in enumerate(tasks):
                turns[n].set()
                await asyncio.wait(tasks, timeout=0.2)
                state[f"doc{n}"] = f"{await task}{mark}"
                run.save(state)

    asyncio.run(job(store.record("job")))
    asyncio.run(job(store.replay("job")))
    with pytest.raises(casstore.ReplayMiss, match=r"differs from step 2 .* doc0"):
        asyncio.run(job(store.replay("job"), "!"))


def test_unsafe_steps_do_not_excuse_a_changed_safe_one(store):
    def job(recording, middle="same"):
        @casstore.tool
        def report(n):
            run.save({"progress": n})

        with recording as run:
            run.resume({})
            for phase in (middle, "end"):
                run.map(lambda n: run.save({"item": n}), range(3))
                report(phase == "end")
                run.save({"phase": phase})

    job(store.record("job"))
    job(store.replay("job"))
    with pytest.raises(casstore.ReplayMiss, match="differs from step"):
        job(store.replay("job"), "other")


def test_a_step_saved_on_the_way_out_is_not_owed(store):
    def job(recording, saves=True):
        with recording as run:
            state = run.resume({"answers": [], "status": "busy"})
            for n in range(len(state["answers"]), 2):
                try:
                    state["answers"].append(run.ask(f"approve {n}"))
                except casstore.Waiting:
                    run.save(state | {"status": "waiting"})
                    raise
                state["status"] = "busy"
                if saves:
                    run.save(state)

    def until_done(n=0):
        try:
            job(store.record("job"))
        except casstore.Waiting:
            store.run("job").answer(f"approve {n}", True)
            until_done(n + 1)

    until_done()
    job(store.replay("job"))
    with pytest.raises(casstore.ReplayMiss, match="never saved"):
        job(store.replay("job"), saves=False)


def test_a_replay_that_ends_in_waiting_is_checked_too(store):
    def job(recording, **change):
        with recording as run:
            chat(run, **change)
            run.ask("approve")

    for recording in (store.record("job"), store.replay("job")):
        with pytest.raises(casstore.Waiting):
            job(recording)
    for change in ({"prompts": ("one",)}, {"saves": 1}):
        with pytest.raises(casstore.ReplayMiss, match="never"):
            job(store.replay("job"), **change)
