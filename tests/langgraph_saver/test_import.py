"""Imports files that these tests make with `SqliteSaver`, or in its older format."""

import datetime
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, Send, interrupt

import casstore
from casstore import Contract
from casstore.langgraph import CasstoreSaver
from casstore.testing import assert_contract
from tests.support.internals import import_sqlite, set_limits

from .graphs import DeltaLog, Log, counter, echo, one_node, put, review, thread

CANARY = "canary-4111"


def fill(saver):
    review(saver).invoke({"log": []}, thread("waiting"))
    counter(saver, DeltaLog, 20).invoke({"log": []}, thread("delta"))
    echo(saver).invoke({"messages": [("user", CANARY)], "token": b"raw"}, thread("chat", user="u"))


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source #1").mkdir()
    file = tmp_path / "source #1" / "checkpoints.db"
    with SqliteSaver.from_conn_string(str(file)) as saver:
        fill(saver)
    return file


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}


def same_as(file, store):
    with SqliteSaver.from_conn_string(str(file)) as original:
        return list(CasstoreSaver(store).list(None)) == list(original.list(None))


def test_everything_comes_over_and_the_threads_go_on(source, any_store):
    before, ticks = contents(source.parent), []
    report = import_sqlite(any_store, source, lambda *tick: ticks.append(tick))
    assert contents(source.parent) == before
    assert same_as(source, any_store)
    saver = CasstoreSaver(any_store)
    total = len(list(saver.list(None)))
    assert (report.runs, report.checkpoints, report.skipped) == (3, total, 0)
    assert report.source_bytes >= source.stat().st_size
    assert ticks[-1] == (total, total)
    assert [step.time for step in any_store.run("chat").history()] == [
        datetime.datetime.fromisoformat(found.checkpoint["ts"])
        for found in reversed(list(saver.list(thread("chat"))))
    ]
    any_store.gc(keep_last=1)
    assert review(saver).invoke(Command(resume="yes"), thread("waiting"))["log"][-1] == "yes"
    assert counter(saver, DeltaLog, 30).invoke({"log": []}, thread("delta"))["log"] == [*range(30)]


def test_what_is_still_in_the_write_ahead_log_comes_over(tmp_path, store):
    live, crashed = tmp_path / "live", tmp_path / "crashed"
    live.mkdir()
    with SqliteSaver.from_conn_string(str(live / "c.db")) as saver:
        fill(saver)
        shutil.copytree(live, crashed)
    before = contents(crashed)
    assert before["c.db-wal"][0]
    import_sqlite(store, crashed / "c.db")
    assert contents(crashed) == before
    assert same_as(live / "c.db", store)


def test_a_rerun_adds_only_what_is_missing(source, store, monkeypatch):
    set_limits(monkeypatch, import_batch_records=5)

    def interrupt(done, total):
        if done > 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_sqlite(store, source, interrupt)
    stored = store.stats().steps
    report = import_sqlite(store, source)
    assert report.skipped == stored > 10 and report.checkpoints > 0
    with SqliteSaver.from_conn_string(str(source)) as saver:
        review(saver).invoke(Command(resume="yes"), thread("waiting"))
    import_sqlite(store, source)
    assert same_as(source, store)
    stats = store.stats()
    assert import_sqlite(store, source).checkpoints == 0
    assert store.stats() == stats


@pytest.mark.parametrize("contract", [None, Contract(encrypt=["log"])])
def test_a_rerun_brings_later_interrupts_and_never_an_earlier_one(tmp_path, path, contract):
    def questions(saver):
        return one_node(saver, lambda state: {"log": [interrupt(n) for n in range(5)]}, Log)

    file = tmp_path / "asking.db"
    with (
        SqliteSaver.from_conn_string(str(file)) as saver,
        casstore.open(path, contract=contract, key=bytes(32)) as store,
    ):
        for given in {"log": []}, Command(resume="a"), Command(resume="b"):
            questions(saver).invoke(given, thread())
            import_sqlite(store, file)
            assert same_as(file, store)
        graph = questions(CasstoreSaver(store))
        graph.invoke(Command(resume="c"), thread())
        import_sqlite(store, file)
        assert graph.get_state(thread()).interrupts[0].value == 3


@pytest.mark.parametrize("lost", [100, 4096])
def test_a_file_that_is_cut_short_is_refused(tmp_path, store, lost):
    file = tmp_path / "cut.db"
    with SqliteSaver.from_conn_string(str(file)) as saver:
        saver.put_writes(put(saver, "0"), [("x", "text" * 5000)], "task")
    file.write_bytes(file.read_bytes()[:-lost])
    with pytest.raises(casstore.InvalidInput, match=r"cut\.db"):
        import_sqlite(store, file)
    assert list(store.runs()) == []


@pytest.mark.parametrize("value", [None, b"\x92\x01", "text"])
def test_a_damaged_write_is_refused(source, store, value):
    with closing(sqlite3.connect(source)) as database, database:
        database.execute("UPDATE writes SET value = ? WHERE channel = 'messages'", [value])
    with pytest.raises(casstore.InvalidInput, match="of 'chat' is malformed"):
        import_sqlite(store, source)


def constructor(version, name, **parts):
    return {"lc": version, "type": "constructor", "id": name.split("."), **parts}


@pytest.fixture
def old_source(tmp_path):
    """Has JSON values, no task_path column, a channel for its node, and writes in metadata."""
    fields = {"content": CANARY, "type": "human", "id": "m"}
    message = constructor(1, "langchain.schema.messages.HumanMessage", kwargs=fields)
    profile = {
        "since": constructor(2, "datetime.datetime", method="fromisoformat", args=["2024-01-01"]),
        "born": constructor(2, "datetime.date", args=[1990, 1, 2]),
        "tags": constructor(2, "builtins.set", args=[["a"]]),
        "photo": constructor(2, "builtins.bytes", method="fromhex", args=["ff"]),
        "card": constructor(2, "no_such_module.Card", kwargs={"number": CANARY}),
    }
    send = {"node": "node", "arg": {"messages": [message]}}
    checkpoint = {
        "v": 1,
        "ts": "2024-08-27T20:22:52.733166+00:00",
        "id": "1ef64b22-3155-65d8-bfff-cb35a53ab872",
        "channel_values": {"messages": [message], "profile": profile, "node": "node"},
        "channel_versions": dict.fromkeys(["messages", "profile", "node"], f"{2:032}.d276c707"),
        "versions_seen": {},
        "pending_sends": [constructor(2, "langgraph.constants.Send", kwargs=send)],
        "current_tasks": {},
    }
    metadata = {"source": "loop", "step": 1, "writes": {"node": {"messages": message}}}
    file, key = tmp_path / "old.db", ("t", "", checkpoint["id"])
    with closing(sqlite3.connect(file)) as database, database:
        place = "thread_id, checkpoint_ns, checkpoint_id"
        database.executescript(
            f"CREATE TABLE checkpoints ({place}, parent_checkpoint_id, type, checkpoint, metadata);"
            f"CREATE TABLE writes ({place}, task_id, idx, channel, type, value);"
        )
        database.execute(
            "INSERT INTO checkpoints VALUES (?, ?, ?, NULL, 'json', ?, ?)",
            (*key, json.dumps(checkpoint).encode(), json.dumps(metadata).encode()),
        )
        for index, (channel, value) in enumerate([("node", "node"), ("messages", message)]):
            database.execute(
                "INSERT INTO writes VALUES (?, ?, ?, 'task', ?, ?, 'json', ?)",
                (*key, index, channel, json.dumps(value).encode()),
            )
    return file


@pytest.mark.parametrize(
    "contract",
    [None, Contract(allow=["messages", "profile"], encrypt=["**.content", "profile.card.number"])],
)
def test_the_older_json_format_comes_over_under_the_contract(old_source, path, contract):
    with casstore.open(path, contract=contract, key=bytes(32)) as store:
        import_sqlite(store, old_source)
        found, message = CasstoreSaver(store).get_tuple(thread()), HumanMessage(CANARY, id="m")
        assert found.checkpoint["channel_values"] == {
            "messages": [message],
            "profile": {
                "since": datetime.datetime(2024, 1, 1),
                "born": datetime.date(1990, 1, 2),
                "tags": {"a"},
                "photo": b"\xff",
                "card": {"number": CANARY},
            },
            "node": "node",
        }
        assert found.checkpoint["pending_sends"] == [Send("node", {"messages": [message]})]
        assert found.metadata["writes"] == {"node": {"messages": message}}
        assert found.pending_writes == [("task", "node", "node"), ("task", "messages", message)]
        if contract:
            assert_contract(store, contract, canaries=[CANARY])
        else:
            with pytest.raises(AssertionError, match="holds canary"):
                assert_contract(store, canaries=[CANARY])


def test_files_that_cannot_be_imported_are_named(tmp_path, store, old_source):
    with pytest.raises(casstore.NotFound):
        import_sqlite(store, tmp_path / "absent.db")
    for content in (b"", b"not a database" * 100):
        (tmp_path / "other.db").write_bytes(content)
        with pytest.raises(casstore.InvalidInput, match=r"other\.db"):
            import_sqlite(store, tmp_path / "other.db")
    with closing(sqlite3.connect(old_source)) as database, database:
        database.execute("UPDATE checkpoints SET checkpoint = '[1'")
    with pytest.raises(casstore.InvalidInput, match=r"1ef64b22.* is malformed"):
        import_sqlite(store, old_source)
    with closing(sqlite3.connect(tmp_path / "pickled.db")) as database:
        put(SqliteSaver(database, serde=JsonPlusSerializer(pickle_fallback=True)), "0", x=range(1))
    with pytest.raises(casstore.Unserializable, match="pickle"):
        import_sqlite(store, tmp_path / "pickled.db")
    assert list(store.runs()) == []
