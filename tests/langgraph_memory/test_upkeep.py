"""The contract, gc, verify, copy, export, audit and the first release all meet memories."""

import pytest

import casstore
from casstore.langgraph import CasstoreStore
from tests.compatibility.test_features import outcome, release  # noqa: F401
from tests.secrets.stored import KEY
from tests.support.commands import CommandFailed, report
from tests.support.internals import decoded_bytes, everything_in

ANN = "users", "ann"
NAME = "langgraph-store#users#ann##profile"
PADDING = "".join(f"{n} " for n in range(20_000))


def contents(store):
    return {item.key: item.value for item in CasstoreStore(store).search((), refresh_ttl=False)}


@pytest.mark.parametrize("padding", ["", PADDING], ids=["small", "large"])
def test_a_plain_gc_erases_what_was_deleted_overwritten_or_expired(
    location, any_store, any_memories, clock, padding
):
    for key in ("deleted", "overwritten", "expired", "live"):
        value = {"text": f"{padding}canary-{key}{padding}"}
        any_memories.put(ANN, key, value, ttl=5 if key == "expired" else 60)
    any_memories.delete(ANN, "deleted")
    any_memories.put(ANN, "overwritten", {"text": padding * 2})
    clock.minutes = 6

    def stored():
        return decoded_bytes(any_store) if "://" in location else everything_in(location)

    planned = any_store.gc(dry_run=True).dropped_steps
    assert all(f"canary-{key}".encode() in stored() for key in ("deleted", "expired"))
    assert any_store.gc().dropped_steps == planned
    assert len(planned) == 3
    assert stored().count(b"canary-") == stored().count(b"canary-live") > 0
    assert list(contents(any_store)) == ["live", "overwritten"]
    assert any_store.verify().ok


def test_idle_removes_only_the_names_of_dead_memories(any_store, any_memories, clock):
    for key, ttl in {"deleted": None, "expired": 5, "lasting": None, "timed": 600}.items():
        any_memories.put(ANN, key, {"n": 1}, ttl=ttl)
    any_memories.delete(ANN, "deleted")
    clock.minutes = 120
    assert any_store.gc(idle="3h").dropped_runs == []
    assert len(any_store.gc(idle="1h", keep_last=1).dropped_runs) == 2
    assert [run.name.rpartition("#")[2] for run in any_store.runs()] == ["lasting", "timed"]
    assert contents(any_store) == {"lasting": {"n": 1}, "timed": {"n": 1}}


def test_reading_and_collecting_a_backup_does_not_stop_the_next_copy(
    any_store, any_memories, new_location, clock
):
    with casstore.open(new_location()) as backup:
        for night in range(3):
            any_memories.put(ANN, "k", {"night": night}, ttl=5)
            any_store.copy(backup)
            assert CasstoreStore(backup).get(ANN, "k").value == {"night": night}
            clock.minutes += 6
            backup.gc()
            any_store.gc()
        assert backup.verify().ok


def test_a_copy_takes_a_memory_that_was_put_again_after_its_run_was_removed(
    any_store, any_memories, new_location
):
    with casstore.open(new_location()) as backup, casstore.open(new_location()) as older:
        any_memories.put(ANN, "k", {"n": 1})
        any_store.copy(backup)
        any_store.copy(older)
        any_memories.delete(ANN, "k")
        any_store.gc(idle=0)
        any_memories.put(ANN, "k", {"n": 2})
        any_store.copy(backup)
        assert contents(backup) == {"k": {"n": 2}}
        assert backup.verify().ok
        with pytest.raises(casstore.AlreadyExists):
            older.copy(any_store)


def test_a_copy_brings_back_what_expired_only_in_the_backup(
    any_store, any_memories, new_location, clock
):
    with casstore.open(new_location()) as backup:
        any_memories.put(ANN, "k", {"n": 1}, ttl=10)
        any_store.copy(backup)
        clock.minutes = 8
        any_memories.get(ANN, "k")
        clock.minutes = 16
        backup.gc()
        any_store.copy(backup)
        assert contents(backup) == {"k": {"n": 1}}
        assert backup.verify().ok


def test_an_export_keeps_values_deletions_and_expiry(any_store, any_memories, store, clock, path):
    for key, ttl in {"deleted": None, "expired": 1, "lasting": None, "timed": 10}.items():
        any_memories.put(ANN, key, {"n": 1}, ttl=ttl)
    any_memories.delete(ANN, "deleted")
    clock.minutes = 2
    any_store.gc()
    any_store.export_file(path.parent / "file")
    store.import_file(path.parent / "file")
    assert list(contents(store)) == ["lasting", "timed"]
    clock.minutes = 11
    assert list(contents(store)) == ["lasting"]


@pytest.mark.parametrize(
    "rule",
    ["email", "**.email", "users", "users.*", "users.*.email", "users.*.profile.email"],
)
def test_a_rule_reaches_a_field_and_filters_still_see_it(path, rule):
    with casstore.open(path, contract=casstore.Contract(encrypt=[rule]), key=KEY) as store:
        memories = CasstoreStore(store)
        memories.put(ANN, "profile", {"email": "ann@example.com"}, ttl=60)
        memories.put(("users", "bob"), "profile", {"email": "bob@example.com"})
        [found] = memories.search(("users",), filter={"email": "ann@example.com"})
        assert found.namespace == ANN
    assert b"example.com" not in everything_in(path)
    with CasstoreStore(path) as keyless:
        assert len(keyless.list_namespaces()) == 2
        with pytest.raises(casstore.MissingKey):
            keyless.get(ANN, "profile")
    assert report(path, "audit")["unmatched_rules"] == []


def test_allow_and_drop_apply_by_namespace(location):
    contract = casstore.Contract(allow=["users", "title"], drop=["users.*.card.number"])
    with casstore.open(location, contract=contract) as store:
        memories = CasstoreStore(store)
        memories.put(ANN, "k", {"card": {"number": 4242, "kind": "visa"}})
        memories.put(("docs",), "d", {"title": "A"})
        with pytest.raises(casstore.ContractViolation, match="'body'"):
            memories.put(("docs",), "d", {"title": "B", "body": "text"})
        assert contents(store) == {"k": {"card": {"kind": "visa"}}, "d": {"title": "A"}}
        memories.delete(("docs",), "d")
        assert list(contents(store)) == ["k"]


def test_audit_finds_a_value_in_clear_and_a_copy_seals_it(path, store, memories, tmp_path, clock):
    memories.put(ANN, "profile", {"email": "ann@example.com"}, ttl=10)
    memories.put(ANN, "old", {})
    memories.delete(ANN, "old")
    with pytest.raises(CommandFailed):
        report(path, "audit", "--canary", "ann@example.com")
    contract = casstore.Contract(encrypt=["users.*.email"])
    with casstore.open(tmp_path / "sealed", contract=contract, key=KEY) as sealed:
        store.copy(sealed)
        assert contents(sealed) == {"profile": {"email": "ann@example.com"}}
        clock.minutes = 11
        assert contents(sealed) == {}
    audit = report(tmp_path / "sealed", "audit", "--canary", "ann@example.com")
    assert audit["sealed_paths"] == ["email"]


def test_the_command_line_shows_and_removes_memories(path, memories):
    memories.put(ANN, "profile", {"diet": "vegan"}, ttl=90)
    [run] = report(path, "runs")
    assert (run["name"], run["adapter"], run["status"]) == (NAME, "langgraph-store", "ttl 90m")
    assert report(path, "show", NAME)["state"] == {"diet": "vegan"}
    memories.delete(ANN, "profile")
    assert report(path, "runs")[0]["status"] == report(path, "show", NAME)["label"] == "deleted"
    assert len(report(path, "log", NAME)["entries"]) == 2
    memories.put(ANN, "profile", {})
    report(path, "rm", NAME)
    assert memories.get(ANN, "profile") is None


def test_the_release_refuses_a_store_that_holds_memories(release, location, any_store):  # noqa: F811
    any_store.run("old").save({"n": 1})
    memories = CasstoreStore(any_store)
    assert memories.search(()) == []
    assert outcome(release, location, "store.run('old').restore()") == "{'n': 1}"
    memories.put(ANN, "profile", {"text": PADDING})
    assert "upgrade casstore" in outcome(release, location, "store.gc(idle=0)")
    assert contents(any_store) == {"profile": {"text": PADDING}}


@pytest.mark.parametrize("reseal", [False, True])
def test_the_release_refuses_a_copy_of_memories(release, store, memories, tmp_path, reseal):  # noqa: F811
    memories.put(ANN, "profile", {})
    with casstore.open(tmp_path / "copy") as target:
        store.copy(target, reseal=reseal)
    assert "upgrade casstore" in outcome(release, tmp_path / "copy", "store.stats()")
