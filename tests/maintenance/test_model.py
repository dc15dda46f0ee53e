"""A store agrees with a plain model under any sequence of operations."""

import copy
import random

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import casstore
from tests.support.internals import set_limits

names = st.sampled_from(["a", "b", "c"])
seeds = st.integers(0, 5)
SIZES = [10, 600, 3000, 40_000]


def edited(state, seed):
    source = random.Random(seed)
    state = copy.deepcopy(state)
    field = source.choice("xyz")
    items = state.pop(field, []) if source.random() < 0.2 else state.get(field, [])
    if source.random() < 0.9:
        items.insert(source.randint(0, len(items)), source.randbytes(source.choice(SIZES)))
        state[field] = items[-6:]
    return state


class Machine(RuleBasedStateMachine):
    def __init__(self, new_location):
        super().__init__()
        self.new_location = new_location
        self.location = new_location()
        self.handles = [casstore.open(self.location) for _ in range(2)]
        self.runs = {}  # name -> step -> (id, state)
        self.edits = 0

    @property
    def store(self):
        return self.handles[0]

    def latest(self, name):
        steps = self.runs.get(name, {})
        return steps[max(steps)][1] if steps else {}

    def remember(self, name, snapshot, state):
        steps = self.runs.setdefault(name, {})
        assert snapshot.step == max(steps, default=-1) + 1
        steps[snapshot.step] = snapshot.id, state

    @rule(name=names, seed=seeds, count=st.integers(1, 9))
    def save(self, name, seed, count):
        for _ in range(count):
            self.edits += 1
            state = edited(self.latest(name), seed + self.edits % 11)
            self.remember(name, self.store.run(name).save(state), state)

    @rule(name=names, seed=seeds)
    def update(self, name, seed):
        fields = edited({}, seed)
        self.remember(name, self.store.run(name).update(fields), self.latest(name) | fields)

    @precondition(lambda self: self.runs)
    @rule(target_name=names, data=st.data())
    def fork(self, target_name, data):
        name = data.draw(st.sampled_from(sorted(self.runs)))
        at = data.draw(st.sampled_from(sorted(self.runs[name])))
        if target_name in self.runs:
            with pytest.raises(casstore.AlreadyExists):
                self.store.run(name).fork(target_name, at=at)
        else:
            self.store.run(name).fork(target_name, at=at)
            self.runs[target_name] = {s: kept for s, kept in self.runs[name].items() if s <= at}

    @rule(name=names)
    def delete(self, name):
        if self.runs.pop(name, None):
            self.store.delete(name)
        else:
            with pytest.raises(casstore.NotFound):
                self.store.delete(name)

    @rule(
        last=st.none() | st.integers(1, 6),
        every=st.none() | st.integers(2, 4),
        only=st.none() | names,
    )
    def gc(self, last, every, only):
        self.store.gc(keep_last=last, keep_every=every, run=only)
        for name, steps in self.runs.items():
            if (last or every) and only in (None, name):
                newest = sorted(steps)[-(last or 1) :]
                self.runs[name] = {
                    step: kept
                    for step, kept in steps.items()
                    if step in newest or (every and step % every == 0)
                }
        self.check()

    @rule()
    def move_to_a_copy(self):
        self.location = self.new_location()
        with casstore.open(self.location) as target:
            self.store.copy(target)
        self.reopen()

    @rule()
    def reopen(self):
        for handle in self.handles:
            handle.close()
        self.handles = [casstore.open(self.location) for _ in range(2)]

    @rule()
    def switch_to_the_other_handle(self):
        self.handles.reverse()

    def check(self):
        listed = {run.name: run.steps for run in self.store.runs()}
        assert listed == {name: len(steps) for name, steps in self.runs.items()}
        for name, steps in self.runs.items():
            run = self.store.run(name)
            found = {s.step: (s.id, run.restore(s.step)) for s in run.history()}
            assert repr(found) == repr(steps)
            assert run.restore() == self.latest(name)
        assert self.store.verify().damage == []

    def teardown(self):
        try:
            self.check()
        finally:
            for handle in self.handles:
                handle.close()


def test_the_store_agrees_with_the_model(new_location, monkeypatch):
    examples = 12 if "://" in new_location() else 40
    set_limits(monkeypatch, segment_records=2)
    run_state_machine_as_test(
        lambda: Machine(new_location),
        settings=settings(max_examples=examples, stateful_step_count=25),
    )
