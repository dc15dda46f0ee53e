"""The ways out of a full disk that the manual gives, run as they are written there."""

import os
import random
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import casstore
from bench.power_loss import workload
from casstore.__main__ import main
from tests.support.commands import CommandFailed, report

MANUAL = Path(__file__).parents[2] / "docs/recipes/freeing-space.md"
STORE = "agent.cas"
STEPS, KEPT = 20, 10


def state(seed, size=60_000):
    return {"blob": random.Random(seed).randbytes(size), "token": f"secret {seed}"}


def follow_manual(heading, spare=""):
    section = MANUAL.read_text().partition(f"## {heading}\n")[2]
    script = re.search(r"^```sh\n(.*?)^```", section, re.S | re.M)[1]
    for line in script.replace("/mnt/spare", str(spare)).splitlines():
        program, *arguments = line.split()
        if program == "casstore":
            assert main(arguments) == 0
        elif program != "sync":  # which would wait for every other test's writes
            subprocess.run([program, *arguments], check=True)


class Agent:
    """A store with sealed values and a finished job. The commands are not given its key."""

    def __init__(self, keys):
        self._options = {"contract": workload.CONTRACT, "key": keys}
        self._charges = []
        with casstore.open(STORE, **self._options) as store:
            with suppress(casstore.Waiting):
                self._resume(store)
            store.run("job").answer("approve", True)
            self._result = self._resume(store)
            store.run("old-run").save(state("old", 2_000_000))
            for step in range(STEPS):
                store.run("wanted").save(state(step))
            store.gc()  # which leaves next to no free pages

    def assert_goes_on(self):
        with casstore.open(STORE, create=False, **self._options) as store:
            assert [run.name for run in store.runs()] == ["job", "wanted"]
            run = store.run("wanted")
            kept = [run.restore(snapshot.step) for snapshot in run.history()]
            assert kept == [state(step) for step in range(STEPS - KEPT, STEPS)]
            assert run.save(state("new", 1_000_000)).step == STEPS
            assert self._resume(store) == self._result
            assert len(list(store.run("job").calls(name="pay"))) == len(workload.INVOICES)
        assert sorted(self._charges) == list(workload.INVOICES)

    def _resume(self, store):
        def note(kind, invoice):
            self._charges += [invoice] if kind == "charged" else []

        return workload.job(store, note, lambda invoice: False)


@pytest.fixture
def agent(small_disk, tmp_path, monkeypatch):
    monkeypatch.chdir(small_disk.path)
    return Agent(casstore.Keyring.create(tmp_path / "agent.keys"))


def test_the_room_that_gc_asks_for_is_enough(agent, small_disk):
    with small_disk.full(200_000), pytest.raises(CommandFailed, match="nothing lost") as refusal:
        report(STORE, "gc")
    megabytes = int(re.search(r"up to (\d+) MB", str(refusal.value))[1])
    with small_disk.full(megabytes * 1_000_000):
        assert report(STORE, "gc")["dropped_steps"] == {}


def test_freeing_room_on_the_same_disk(agent, small_disk):
    """The room is what a killed gc had taken: less than the store, but more than what stays."""
    left_behind = Path(STORE, "data.new")
    left_behind.write_bytes(bytes(1_000_000))
    with small_disk.full():
        left_behind.unlink()
        follow_manual("On the same disk")
        assert small_disk.free_bytes() > 3_500_000
        agent.assert_goes_on()


def test_going_through_another_disk_when_even_rm_has_no_room(agent, small_disk, tmp_path):
    data_file = Path(STORE, "data.mdb")
    data_file.chmod(0o660)
    os.chown(data_file, 1234, 4321)  # whoever may mount a disk may do this too
    with small_disk.full():
        with pytest.raises(CommandFailed, match="is full"):
            report(STORE, "rm", "old-run")
        follow_manual("Through another disk", tmp_path)
        assert small_disk.free_bytes() > 2_500_000
        agent.assert_goes_on()
    status = data_file.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 4321, 0o660)
