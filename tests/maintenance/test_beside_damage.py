"""One run that is damaged, or too new, costs the others nothing, and is never hidden."""

import pickle

import pytest

import casstore
from casstore._format import heads
from casstore._format.chunks import chunk_id, cut
from casstore.testing import assert_contract
from tests.cli.conftest import cli as cli
from tests.support.internals import backend_of, set_limits

from . import damage
from .damage import HURT, blob
from .test_verify import flip_inside

IN_THE_RUN = [damage.head, damage.row, damage.summary, damage.chunk]
IN_ITS_PARTS = [damage.effect_head, damage.effect_row, damage.membership]
TOO_NEW = [damage.unknown_kind, damage.unknown_feature]


def each(spoilers):
    return pytest.mark.parametrize("spoil", spoilers, ids=lambda spoil: spoil.__name__)


@casstore.effect(id=lambda invoice: invoice, ignore=["paid"])
def pay(invoice, paid):
    paid.append(invoice)


def fill(store):
    for name in ("gone", "hurt", "whole"):
        with store.record(name) as run:
            for step in range(4):
                run.save({"step": step, "blob": blob(f"{name} {step}")})
            pay(name, [])
    store.delete("gone")
    return store


@pytest.fixture
def filled(any_store):
    return fill(any_store)


def has_chunk(backend, seed):
    return bool(backend.chunks(list(map(chunk_id, cut(memoryview(blob(seed)))))))


def everything_of(backend, family):
    keys = [key for key, _ in backend.heads(b"", b"", 100) if key == HURT or family in key]
    return {key: damage.stored(backend, key) for key in keys}


@each(IN_THE_RUN + IN_ITS_PARTS + TOO_NEW)
@pytest.mark.parametrize("rule", [{"keep_last": 1}, {"idle": 0}], ids=["thin", "idle"])
def test_gc_leaves_the_run_alone_and_collects_the_others(filled, any_backend, spoil, rule):
    family = heads.decode_head(HURT, damage.stored(any_backend, HURT)[0]).family
    spoil(any_backend, HURT)
    before = everything_of(any_backend, family)
    plan, report = filled.gc(**rule, dry_run=True), filled.gc(**rule)
    assert [found.run for found in report.skipped] == ["hurt"] and plan.skipped == report.skipped
    assert [*report.dropped_steps, *report.dropped_runs] == ["whole"]
    assert everything_of(any_backend, family) == before
    assert all(has_chunk(any_backend, f"hurt {step}") for step in range(4))
    assert not has_chunk(any_backend, "gone 0") and not has_chunk(any_backend, "whole 0")


@each(IN_THE_RUN + IN_ITS_PARTS)
def test_deleting_the_run_clears_the_damage(filled, any_backend, spoil):
    spoil(any_backend, HURT)
    filled.delete("hurt")
    assert filled.gc().skipped == [] and filled.verify().ok
    assert not has_chunk(any_backend, "hurt 1")


def test_gc_holds_back_the_sweep_while_a_row_is_lost(filled, any_backend):
    damage.lost_row(any_backend, HURT, 1)
    report = filled.gc(keep_last=1)
    run, sweep = report.skipped
    assert (run.run, run.steps, sweep.run) == ("hurt", [1, 2, 3], None)
    assert "nothing was swept" in sweep.problem and "'hurt'" in sweep.problem
    assert report.dropped_steps == {"whole": [0, 1, 2]} and has_chunk(any_backend, "hurt 1")
    filled.delete("hurt")
    assert filled.gc().skipped == [] and not has_chunk(any_backend, "hurt 1")


@pytest.mark.parametrize("where", ["an id", "the count", "the run's key", "the run's number"])
def test_no_flip_makes_gc_take_what_the_run_needs(path, where):
    """Flipping the bit back after gc mends the run, so gc took nothing of it."""
    with casstore.open(path) as store:
        backend = backend_of(fill(store))
        head, rows = damage.stored(backend, HURT)
    listed = b"\1" + rows[2].chunks[0] + rows[2].data[:4]
    data = (path / "data.mdb").read_bytes()
    entry = data[data.index(head) - 27 :][:40]  # its key, two checksums and its number
    needle, at = {
        "an id": (listed, 9),
        "the count": (listed, 0),
        "the run's key": (entry, 5),
        "the run's number": (entry, 18),
    }[where]
    spoiled = needle[:at] + bytes([needle[at] ^ 1]) + needle[at + 1 :]
    (path / "data.mdb").write_bytes(data.replace(needle, spoiled))
    with casstore.open(path) as store:
        report = store.gc(keep_last=1)
        assert report.dropped_steps == {"whole": [0, 1, 2]} and report.skipped[-1].run is None
    (path / "data.mdb").write_bytes((path / "data.mdb").read_bytes().replace(spoiled, needle))
    with casstore.open(path) as store:
        assert store.verify().ok and store.run("hurt").restore(2)["blob"] == blob("hurt 2")
        with store.record("hurt", from_start=True):
            pay("hurt", paid := [])
        assert paid == []


def test_a_deleted_run_is_erased_beside_a_flipped_bit(store, backend, path):
    flip_inside(path, damage.stored(backend_of(fill(store)), HURT)[1][1].data)
    assert blob("gone 0")[:40] in (path / "data.mdb").read_bytes()
    assert [found.run for found in store.gc().skipped] == ["hurt"]
    assert blob("gone 0")[:40] not in (path / "data.mdb").read_bytes()


def test_a_run_whose_chunk_is_misfiled_is_reported_and_forks(store, backend, path):
    fill(store)
    address = chunk_id(blob("hurt 0"))
    flip_inside(path, b"c" + address)
    assert [found.run for found in store.gc().skipped][-1] is None
    assert blob("hurt 0")[:40] in (path / "data.mdb").read_bytes()
    assert [step.step for step in store.run("hurt").fork("fork").history()] == [1, 2, 3]


@each(IN_THE_RUN + IN_ITS_PARTS + TOO_NEW)
def test_the_other_runs_work(filled, any_backend, new_location, tmp_path, spoil):
    spoil(any_backend, HURT)
    whole = filled.run("whole")
    assert [run.name for run in filled.runs()] == ["hurt", "whole"]
    assert filled.stats().runs == 2
    assert len(list(whole.history())) == 4 and len(list(whole.calls())) == 1 and whole.diff(0, 1)
    assert whole.fork("fork", at=1).restore()["step"] == 1
    assert filled.export_file(tmp_path / "export", ["whole"]).runs == ["whole"]
    assert filled.verify().ok == (spoil is damage.unknown_kind)
    if spoil is not damage.membership:  # which holds nothing to audit or to copy
        with pytest.raises(AssertionError, match="not all could be audited"):
            assert_contract(filled)
        with casstore.open(new_location()) as target:
            with pytest.raises(casstore.Error, match="the other 2 runs were copied"):
                filled.copy(target)
            assert [run.name for run in target.runs()] == ["fork", "whole"] and target.verify().ok
    filled.delete("whole")


@each([damage.head, damage.row, damage.unknown_feature])
def test_the_command_line_reports_what_gc_skips(cli, store, backend, spoil):
    fill(store)
    spoil(backend, HURT)
    code, out, _ = cli("gc", "--keep-last", 1)
    assert code == 3 and "whole: 3 steps" in out and "Left alone:\nhurt" in out
    assert out.count("casstore copy --salvage") == 1
    assert '"run": "hurt"' in cli("gc", "--json").out
    for verb in (["runs"], ["stats"], ["log", "whole"], ["show", "whole"], ["rm", "whole"]):
        cli.ok(*verb)


@each([*IN_THE_RUN, damage.lost_row, damage.effect_head, damage.effect_row])
def test_every_error_names_the_next_command_once(cli, store, backend, tmp_path, spoil):
    def resume():
        with store.record("hurt", from_start=True):
            pay("hurt", [])

    def copy():
        with casstore.open(tmp_path / "target") as target:
            store.copy(target)

    run = fill(store).run("hurt")
    spoil(backend, HURT)
    messages = []
    for read in (
        lambda: run.restore(0),
        lambda: list(run.history()),
        lambda: list(run.calls()),
        lambda: run.diff(0, 1),
        lambda: run.fork("fork", at=0),
        lambda: store.export_file(tmp_path / "export"),
        copy,
        resume,
    ):
        try:
            read()
        except casstore.Corrupt as error:
            messages += [str(error), str(pickle.loads(pickle.dumps(error)))]
    messages.append(cli.fails(3, "export", "file"))
    assert len(messages) >= 5
    for message in messages:
        assert message.count("`casstore verify") == message.count("`casstore copy --salvage") == 1
        assert message.endswith(("all that is sound", "all that is sound\n"))
    assert not any("`casstore" in found.problem for found in store.verify().damage)


@casstore.tool
def double(number):
    return 2 * number


@pytest.fixture
def long_run(any_store, monkeypatch):
    """Its first two segments are closed, so each is one row."""
    set_limits(monkeypatch, segment_records=10)
    for step in range(35):
        any_store.run("hurt").save({"step": step, "blob": blob(0)})
    return any_store.run("hurt")


@each([damage.row, damage.lost_row])
@pytest.mark.parametrize("index", [0, 1])
def test_the_sound_steps_of_a_damaged_run_work(
    long_run, any_store, any_backend, spoil, index, caplog
):
    spoil(any_backend, HURT, index)
    [found] = any_store.verify().damage
    sound = [step for step in range(35) if step not in found.steps]
    assert 10 <= len(sound) < 35
    listed = []
    with pytest.raises(casstore.Corrupt, match="'hurt' is damaged"):
        listed.extend(snapshot.step for snapshot in long_run.history())
    assert listed == sound
    assert [long_run.restore(step)["step"] for step in sound] == sound
    for refused in (long_run.restore, lambda step: long_run.fork("fork", at=step)):
        with pytest.raises(casstore.Corrupt):
            refused(found.steps[-1])
    fork = long_run.fork("fork", at=33)
    assert "'hurt' is damaged" in caplog.text
    assert [step.step for step in fork.history()] == list(range(found.steps[-1] + 1, 34))
    any_store.delete("hurt")
    assert any_store.gc().skipped == [] and any_store.verify().ok
    assert fork.restore() == {"step": 33, "blob": blob(0)} and fork.save({}).step == 34


def test_a_fork_after_damage_repeats_no_effect(store, backend, monkeypatch):
    set_limits(monkeypatch, segment_records=10)
    with store.record("hurt") as run:
        pay("first", paid := [])
        for step in range(12):
            run.save({"n": double(step)})
    damage.row(backend, HURT)
    store.run("hurt").fork("fork")
    with store.record("fork") as run:
        assert run.resume({}) == {"n": 22}
        pay("first", paid)
    assert paid == ["first"]


def test_a_fork_is_refused_if_its_resume_needs_a_lost_call(store, backend, monkeypatch):
    @casstore.tool
    def saving():
        run.save({"inside": "a call, so it is no safe boundary"})

    set_limits(monkeypatch, segment_records=10)
    with store.record("hurt") as run:
        for number in range(15):
            double(number)
        saving()
    damage.row(backend, HURT)
    assert store.run("hurt").restore()
    with pytest.raises(casstore.Corrupt):
        store.run("hurt").fork("fork")
