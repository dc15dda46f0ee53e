"""`CasstoreSession`, alone and inside a recording."""

import asyncio
import os
import tempfile
from contextlib import nullcontext

import pytest
from agents import SessionSettings, SQLiteSession
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import casstore
from casstore.openai_agents import CasstoreSession
from tests.support.crashing import die, in_child, killed, start

from .support import PAY, answer, changing, clerk, payments, whole

TEXT = st.text(max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
NAMES = st.sampled_from(["a", "a/b"])


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


def items_in(store, name="chat"):
    return store.run(name).restore()["items"]


class LikeSQLite(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.store = casstore.open(self.folder.name)
        self.loop = asyncio.Runner()
        self.models = {name: SQLiteSession(name) for name in ("a", "a/b")}
        self.recordings = 0

    def teardown(self):
        for part in (self.store, self.loop, *self.models.values()):
            part.close()
        self.folder.cleanup()

    def compare(self, name, method, *arguments, is_recorded=False):
        """A recorded operation is started twice, and must happen once."""
        session, model = CasstoreSession(name, self.store), self.models[name]
        session.session_settings = model.session_settings
        expected = self.loop.run(getattr(model, method)(*arguments))

        async def in_recording():
            async with self.store.record(f"job-{self.recordings}"):
                return await getattr(session, method)(*arguments)

        if is_recorded:
            self.recordings += 1
            assert self.loop.run(in_recording()) == self.loop.run(in_recording()) == expected
        else:
            assert self.loop.run(getattr(session, method)(*arguments)) == expected

    @rule(name=NAMES, contents=st.lists(JSON, max_size=3), is_recorded=st.booleans())
    def add(self, name, contents, is_recorded):
        self.compare(name, "add_items", said(*contents), is_recorded=is_recorded)

    @rule(name=NAMES, limit=st.none() | st.integers(-2, 6), is_recorded=st.booleans())
    def get(self, name, limit, is_recorded):
        self.compare(name, "get_items", limit, is_recorded=is_recorded)

    @rule(name=NAMES, is_recorded=st.booleans())
    def pop(self, name, is_recorded):
        self.compare(name, "pop_item", is_recorded=is_recorded)

    @rule(name=NAMES, is_recorded=st.booleans())
    def clear(self, name, is_recorded):
        self.compare(name, "clear_session", is_recorded=is_recorded)

    @rule(name=NAMES, limit=st.none() | st.integers(0, 3))
    def set_limit(self, name, limit):
        self.models[name].session_settings = SessionSettings(limit=limit)

    @rule()
    def reopen(self):
        self.store.close()
        self.store = casstore.open(self.folder.name)

    @rule()
    def gc(self):
        self.store.gc(keep_last=1)

    @invariant()
    def holds_the_same(self):
        for name in self.models:
            self.compare(name, "get_items", 1000)


TestLikeSQLite = LikeSQLite.TestCase
TestLikeSQLite.settings = settings(max_examples=15, stateful_step_count=25)


def add_and_pop(location, tally, name, is_recorded):
    async def work():
        for n in range(10):
            await session.add_items(said(f"{name}-{n}", f"{name}-{n}-more"))
            tally.add((await session.pop_item())["content"])

    with casstore.open(location) as store:
        session = CasstoreSession("chat", store)
        with store.record(name) if is_recorded else nullcontext():
            asyncio.run(work())


def test_processes_neither_lose_nor_share_an_item(any_store, location, tally):
    children = [start(add_and_pop, location, tally, name, name < "c") for name in "abcd"]
    for child in children:
        child.join(60)
    left = [item["content"] for item in items_in(any_store)]
    added = [f"{name}-{n}{end}" for name in "abcd" for n in range(10) for end in ("", "-more")]
    assert sorted(left + tally.lines()) == sorted(added)


def test_a_turn_costs_about_its_new_items(store):
    async def talk(session):
        for _ in range(100):
            await session.add_items(said(os.urandom(500).hex()))

    asyncio.run(talk(CasstoreSession("chat", store)))
    assert store.stats().stored_bytes < 1.3 * 100 * 500


def chat(path, tally, ask, dies_at=None):
    class Fatal(CasstoreSession):
        async def add_items(self, items):
            await super().add_items(items)
            if len(items_in(store)) == dies_at:
                die()

    with casstore.open(path) as store, store.record("job"):
        agent, session = clerk(tally, [PAY]), Fatal("chat", store)
        return [answer(ask(agent, "Go", session=session)) for _ in range(2)]


@pytest.mark.parametrize("dies_at", [1, 3, 4, 5, 7, 8])
def test_killed_once_items_were_added(store, path, tally, ask, dies_at):
    killed(chat, path, tally, ask, dies_at)
    store.gc(keep_last=1)
    assert in_child(chat, path, tally, ask) == [["paid 500"]] * 2
    assert tally.lines() == ["model 0", "pay 500", "model 1"] * 2
    assert len(items_in(store)) == 8


@pytest.mark.filterwarnings("ignore::casstore.ReplayWarning")
def test_a_model_that_is_asked_again_replaces_its_items(store, tally, ask):
    session = CasstoreSession("chat", store)
    for turns in ([[PAY]], [[("pay", "{")], [PAY]], [[PAY]]):
        with store.record("job"):
            result = ask(clerk(tally, *turns, instructions=changing), session=session)
        assert items_in(store) == result.to_input_list()
    asyncio.run(session.add_items(said("Later")))
    with store.record("job"):
        ask(clerk(tally, [PAY], instructions=changing), session=session)
    assert items_in(store) == result.to_input_list() + said("Later")
    assert payments(tally) == [500]


@pytest.mark.filterwarnings("ignore::casstore.ReplayWarning")
def test_a_later_turn_in_the_same_recording_sees_the_earlier_one(store, tally):
    for text in ("One", "Two"):
        with store.record("job"):
            result = whole(clerk(tally), text, session=CasstoreSession("chat", store))
    assert len(result.to_input_list()) == len(items_in(store)) == 4


def test_a_replay_writes_nothing(store, tally):
    session = CasstoreSession("chat", store)
    for recording in (store.record, store.replay):
        with recording("job"):
            whole(clerk(tally, [PAY]), session=session)
            assert asyncio.run(session.pop_item())["role"] == "assistant"
            asyncio.run(session.clear_session())
        if recording == store.record:
            store.delete("chat")
    assert [run.name for run in store.runs()] == ["job"]


def test_a_session_needs_an_open_store(path):
    with pytest.raises(casstore.InvalidInput, match="open store"):
        CasstoreSession("chat", path)


def test_a_run_that_has_another_use_is_refused(store, tally):
    session = CasstoreSession("job", store)
    with pytest.raises(casstore.InvalidInput, match="both named 'job'"), store.record("job") as run:
        run.save({"cursor": 1})
        whole(clerk(tally), session=session)
    with pytest.raises(casstore.InvalidInput, match="no session"):
        whole(clerk(tally), session=session)
