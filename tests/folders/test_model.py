"""Whatever is done to a tree and its store, every step gives its files back exactly."""

import os
import random
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

import casstore
from tests.support.internals import set_limits

from .trees import Link, Program, checked_out, make, read, rescued, settle

NAMES = ["a", "b", "k.pem", "-x y", "line\nbreak", os.fsdecode(b"\xff\xfe"), "é\\*", "..."]
LARGE = random.Random(0).randbytes(300_000)
CONTRACT = casstore.Contract(encrypt=["**.pem", "vault"])

paths = st.lists(st.sampled_from(NAMES), min_size=1, max_size=3).map("/".join)
contents = st.one_of(
    st.binary(max_size=3),
    st.integers(0, 2).map(lambda n: LARGE[: 100_000 * n] + b"edit" + LARGE[100_000 * n :]),
    st.integers(1, 3).map(lambda n: bytes(n << 18)),  # the same chunk, several times
)
links = st.sampled_from(["a", "..", "/nowhere", NAMES[5]]).map(Link)
items = st.one_of(contents, contents.map(Program), links, st.none())
edits = st.lists(st.tuples(paths, items | st.just("remove")), min_size=1, max_size=4)
picks = st.integers(0, 1000)


@dataclass
class Agent:
    tools: list


def edit(root, changes):
    """Whatever is in the way goes, so that types swap."""
    for name, item in changes:
        path = Path(root, name)
        for parent in reversed(path.relative_to(root).parents):
            if (root / parent).is_symlink() or (root / parent).is_file():
                (root / parent).unlink()
        if path.is_symlink() or (path.is_file() and not isinstance(item, bytes | Program)):
            path.unlink()
        elif path.is_dir():
            shutil.rmtree(path)
        if item != "remove":
            make(root, {name: item})


def folders_in(state):
    """By a name for each place."""
    found = {name: state[name] for name in ("work",) if name in state}
    found |= {"agent": state["agent"].tools[0][1]} if "agent" in state else {}
    for name in ("list", "vault"):
        found |= {(name, at): item["work"] for at, item in enumerate(state.get(name, ()))}
    return found


def contents_of(tree):
    return {item.content if type(item) is Program else item for item in tree.values()}


class Machine(RuleBasedStateMachine):
    def __init__(self, location, place, keys):
        super().__init__()
        self.location, self.place, self.keys = location, Path(tempfile.mkdtemp(dir=place)), keys
        self.work = casstore.Folder(make(self.place / "work", {"a": b"first"}))
        self.store = casstore.open(location, contract=CONTRACT, key=keys)
        self.runs = {"r": {}}  # each step's trees, by their places in its state
        self.save(0, [], "work")

    def pick(self, number):
        name = sorted(self.runs)[number % len(self.runs)]
        return self.store.run(name), self.runs[name]

    @rule(run=picks, changes=edits, field=st.sampled_from(["work", "agent"]))
    def save(self, run, changes, field):
        edit(self.work.path, changes)
        run, steps = self.pick(run)
        state = {"work": self.work} if field == "work" else {"agent": Agent([(1, self.work)])}
        steps[run.save(state).step] = {field: read(self.work)}

    @rule(run=picks, changes=edits, has_folder=st.booleans())
    def update(self, run, changes, has_folder):
        edit(self.work.path, changes)
        run, steps = self.pick(run)
        trees = steps[max(steps)] | ({"work": read(self.work)} if has_folder else {})
        steps[run.update({"work": self.work} if has_folder else {"n": len(steps)}).step] = trees

    @rule(run=picks, changes=edits, name=st.sampled_from(["list", "vault"]), is_long=st.booleans())
    def append(self, run, changes, name, is_long):
        edit(self.work.path, changes)
        run, steps = self.pick(run)
        trees = steps[max(steps)]
        at = sum(place[0] == name for place in trees)
        item = {"work": self.work, "filler": LARGE[: 20_000 * is_long]}
        steps[run.update(append={name: [item]}).step] = trees | {(name, at): read(self.work)}

    @rule(run=picks, step=picks)
    def fork(self, run, step):
        run, steps = self.pick(run)
        at = sorted(steps)[step % len(steps)]
        name = f"s{len(self.runs)}"
        run.fork(name, at=at)
        self.runs[name] = {number: trees for number, trees in steps.items() if number <= at}

    @rule(keep_last=st.integers(1, 3), keep_every=st.sampled_from([None, 2]))
    def collect(self, keep_last, keep_every):
        report = self.store.gc(keep_last=keep_last, keep_every=keep_every)
        for name in self.runs:
            for step in report.dropped_steps.get(name, ()):
                del self.runs[name][step]

    @rule()
    def reopen(self):
        settle()
        self.store.close()
        self.store = casstore.open(self.location, contract=CONTRACT, key=self.keys)

    @rule(run=picks, step=picks, which=picks, changes=edits)
    def check_out_over_edits(self, run, step, which, changes):
        edit(self.work.path, changes)
        run, steps = self.pick(run)
        step = sorted(steps)[step % len(steps)]
        place = list(steps[step])[which % len(steps[step])]
        folder, before = folders_in(run.restore(step))[place], read(self.work)
        planned = folder.checkout(dry_run=True)
        assert read(self.work) == before
        report = folder.checkout()
        assert read(self.work) == steps[step][place]
        assert (report.written, report.unsaved) == (planned.written, planned.unsaved)
        assert folder.checkout() == casstore.CheckoutReport([], [], [], None)

        held = {None, b""}.union(*(contents_of(t) for s in steps.values() for t in s.values()))
        lost = {name for name in before if not contents_of({name: before[name]}) <= held}
        assert lost <= set(report.unsaved)
        assert bool(report.rescue) == bool(report.unsaved)
        if report.rescue:
            assert rescued(self.location, report.rescue, self.place) == before

    def teardown(self):
        with self.store:
            self.store.gc()
            assert self.store.verify().damage == []
            for name, steps in self.runs.items():
                for step, trees in steps.items():
                    folders = folders_in(self.store.run(name).restore(step))
                    assert {p: checked_out(f, self.place) for p, f in folders.items()} == trees
        shutil.rmtree(self.place)


@pytest.mark.parametrize("segment_records", [2, 96])
def test_a_tree_always_comes_back(new_location, tmp_path, monkeypatch, segment_records):
    set_limits(monkeypatch, segment_records=segment_records)
    keys = casstore.Keyring.create(tmp_path / "keys")
    run_state_machine_as_test(
        lambda: Machine(new_location(), tmp_path, keys),
        settings=settings(
            max_examples=5,
            stateful_step_count=20,
            phases=[Phase.generate],
        ),
    )
