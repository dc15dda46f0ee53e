"""A run with many open effects lists them in pages, and none is lost or repeated."""

import random
from contextlib import suppress

import pytest

import casstore
from casstore._format import heads
from casstore.backends import Change
from tests.maintenance import damage
from tests.support.internals import backend_of, set_limits

sent = []


@casstore.effect(id=lambda n: n, name="send")
def send(n, fails=False):
    sent.append(n)
    if fails:
        raise TimeoutError
    return n


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    set_limits(monkeypatch, listed_doubts=4)
    sent.clear()


def leave_open(store, numbers):
    """Leaves an effect in doubt and a question waiting for each."""
    with store.record("r") as run:
        run.resume()
        for n in numbers:
            with suppress(TimeoutError):
                send(n, fails=True)
            with suppress(casstore.Waiting):
                run.ask(f"q{n}")
        run.save({})


def in_doubt(run):
    return [call.args["n"] for call in run.calls(status="in doubt")]


def bytes_read(monkeypatch, store, work):
    """Of heads, whose number or size is what could grow."""
    backend, sizes = backend_of(store), []
    read = backend.read

    def counting(*arguments):
        head, rows = read(*arguments)
        sizes.append(len(head or b""))
        return head, rows

    with monkeypatch.context() as patch:
        patch.setattr(backend, "read", counting)
        work()
    return sum(sizes)


def check_all_are_open(store, count):
    assert store.verify().ok
    [info] = store.runs()
    assert (info.status, len(info.waiting_for)) == ("in doubt", count)
    assert not store.gc(idle=0).dropped_runs
    with store.record(info.name):
        for n in range(count):
            with pytest.raises(casstore.InDoubt):
                send(n, fails=True)
    assert sent == list(range(count))


def test_open_effects_are_listed_exactly_as_they_come_and_go(any_store):
    chance, run, doubts, questions = random.Random(0), any_store.run("r"), [], []
    for batch in range(4):
        numbers = range(batch * 8, batch * 8 + 8)
        leave_open(any_store, numbers)
        doubts += numbers
        questions += (f"q{n}" for n in numbers)
        for n in chance.sample(doubts, len(doubts) if batch == 3 else 5):
            call = next(c for c in run.calls(status="in doubt") if c.args["n"] == n)
            assert run.resolve(chance.choice([f"send:{n}", call]), result=n) == f"send:{n}"
            doubts.remove(n)
        for name in chance.sample(questions, len(questions) if batch == 3 else 5):
            run.answer(name, True)
            with any_store.record("r") as recording:
                assert recording.ask(name)
            questions.remove(name)
        [info] = any_store.runs()
        assert (in_doubt(run), list(info.waiting_for)) == (doubts, questions)
        assert info.status == ("in doubt" if doubts else "finished")
    assert any_store.gc(idle=0).dropped_runs == ["r"]


def test_open_effects_survive_fork_gc_copy_and_export(store, tmp_path):
    leave_open(store, range(12))
    store.run("r").fork("fork")
    store.delete("r")
    assert not store.gc(idle=0, keep_last=1).dropped_runs
    store.export_file(tmp_path / "export")
    for name in ("copied", "resealed", "imported"):
        with casstore.open(tmp_path / name) as target:
            if name == "imported":
                target.import_file(tmp_path / "export")
            else:
                store.copy(target, reseal=name == "resealed")
            check_all_are_open(target, 12)


def test_a_restart_is_stopped_by_its_earliest_effect(store):
    @casstore.restartable(name="batch")
    def batch():
        for n in numbers:
            send(n)
        if is_interrupted:
            raise KeyboardInterrupt

    numbers, is_interrupted = range(20), True
    with pytest.raises(KeyboardInterrupt), store.record("r"):
        batch()
    numbers, is_interrupted = range(21), False
    for n in range(1, 20):
        store.run("r").resolve(f"send:{n}", result=n)
    with pytest.raises(casstore.InDoubt, match="send:0"), store.record("r"):
        batch()
    store.run("r").resolve("send:0", result=0)
    with store.record("r"):
        batch()
    assert sent == list(range(21))
    assert next(store.runs()).status == "finished"


def test_one_operation_does_not_read_every_open_effect(store, monkeypatch):
    def operations(n):
        leave_open(store, [n])
        store.run("r").resolve(f"send:{n - 9}", applied=False)
        store.run("r").answer(f"q{n - 9}", True)

    leave_open(store, range(10))
    few = bytes_read(monkeypatch, store, lambda: operations(10))
    leave_open(store, range(11, 100))
    assert bytes_read(monkeypatch, store, lambda: operations(100)) < 2 * few


def lose(backend, key):
    backend.commit([Change(key, backend.read(key, None, 0)[0], None)], {})


@pytest.mark.parametrize("harm", [lose, damage.head])
def test_a_damaged_page_is_reported_spared_and_salvaged(store, backend, harm, tmp_path):
    leave_open(store, range(12))
    keys = (key for key, _ in backend.heads(heads.EFFECTS, b"", 100))
    harm(backend, min(filter(heads.is_bookkeeping, keys)))
    assert "r" in [found.run for found in store.verify().damage]
    assert [info.status for info in store.runs()] == ["damaged"]
    assert "r" in [found.run for found in store.gc(idle=0).skipped]
    with store.record("r"), pytest.raises(casstore.InDoubt):
        send(0, fails=True)
    with casstore.open(tmp_path / "salvaged") as target:
        store.copy(target, salvage=True)
        check_all_are_open(target, 12)


def test_open_effects_survive_a_redaction(store):
    leave_open(store, range(12))
    store.run("r").save({"customer": "ada@example.com"})
    assert store.redact("ada@example.com").runs == ["r"]
    check_all_are_open(store, 12)


def test_a_repeated_copy_brings_the_new_pages(store, tmp_path):
    with casstore.open(tmp_path / "backup") as backup:
        for numbers in (range(6), range(6, 12)):
            leave_open(store, numbers)
            store.copy(backup)
        check_all_are_open(backup, 12)


def test_a_resealed_copy_of_a_salvage_still_doubts_new_effects(store, backend, tmp_path):
    with store.record("r"):
        send(0)
    [(salt, _)] = backend.heads(heads.EFFECTS, b"", 1)
    lose(backend, salt)
    with casstore.open(tmp_path / "salvaged") as salvaged, casstore.open(tmp_path / "new") as new:
        store.copy(salvaged, salvage=True)
        salvaged.copy(new, reseal=True)
        with new.record("r", from_start=True):
            assert send(0) == 0
            with pytest.raises(casstore.InDoubt):
                send(1)
    assert sent == [0]
