import asyncio
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest


def test_a_bad_source_makes_no_store(cli, write, tmp_path, path):
    cli.save("r", {"a": 1}, options=["--store", "source"])
    cli.ok("export", "whole", "--store", "source")
    truncated = write("truncated", (tmp_path / "whole").read_bytes()[:-5])
    with closing(sqlite3.connect("other.db")) as database:
        database.execute("CREATE TABLE other (a)")
    (tmp_path / "empty").mkdir()
    assert "damaged" in cli.fails(3, "import", truncated)
    assert "casstore save" in cli.fails(1, "import", write("a.json", "{}"))
    assert "casstore copy" in cli.fails(1, "import", "source")
    assert "cannot read" in cli.fails(1, "import", "missing")
    assert "LangGraph" in cli.fails(1, "import", "other.db")
    assert "no checkpoint" in cli.fails(1, "import", "empty")
    cli.fails(2, "import", "whole", "--allow-type", "a:B")
    assert not path.exists()


def test_a_missing_extra_is_named(cli, write, monkeypatch):
    for module in ("casstore.langgraph._sqlite", "casstore.agent_framework._folder"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "langgraph-checkpoint" in cli.fails(1, "import", write("a.db", b"SQLite format 3\0"))
    assert "agent-framework-core" in cli.fails(1, "import", ".")


def test_a_langgraph_file_is_imported_and_shown(cli, write):
    sqlite = pytest.importorskip("langgraph.checkpoint.sqlite")
    from langgraph.graph import START, StateGraph, add_messages

    class State(TypedDict):
        messages: Annotated[list, add_messages]

    builder = StateGraph(State)
    builder.add_node("reply", lambda state: {"messages": [("ai", "Good day to you")]})
    builder.add_edge(START, "reply")
    with sqlite.SqliteSaver.from_conn_string("graph.db") as saver:
        graph = builder.compile(checkpointer=saver)
        graph.invoke({"messages": [("user", "Hello")]}, {"configurable": {"thread_id": "t"}})
    report = cli.json("import", "graph.db")
    assert report["checkpoints"] == 3 and report["source_bytes"] > 0
    assert report["disk_bytes_after"] >= report["disk_bytes_before"] > 0
    assert "3 were there already" in cli.ok("import", "graph.db")
    assert "langgraph" in cli.ok("runs")
    assert "Good day to you" in cli.ok("show", "t")
    assert "Good day to you" in cli.ok("diff", "t", -2, -1)
    assert "reply: messages=" in cli.ok("log", "t")
    entries = cli.json("log", "t")["entries"]
    [reply] = [entry for entry in entries if "reply" in entry.get("task", "")]
    assert list(reply) == ["type", "time", "task", "checkpoint_id", "lane", "writes"]
    [written] = reply["writes"]
    assert (written["channel"], written["value"][0]["content"]) == ("messages", "Good day to you")
    steps = [entry for entry in entries if entry["type"] == "step"]
    assert reply["checkpoint_id"] == steps[1]["checkpoint_id"]

    cli.ok("key", "create", "keys")
    sealed = ["--store", "sealed", "--key-file", "keys"]
    cli.ok("import", "graph.db", "--contract", write("c.toml", 'encrypt = ["messages"]'), *sealed)
    assert "Good day" not in cli.ok("log", "t", "--json", *sealed) + cli.ok("log", "t", *sealed)
    assert "Good day" in cli.ok("log", "t", "--reveal", *sealed)


@dataclass
class Draft:
    text: str


def test_an_agent_framework_folder_is_imported_and_shown(cli):
    framework = pytest.importorskip("agent_framework")
    state = {"greeting": framework.Message("user", ["Good day to you"]), "draft": Draft("Dear")}
    checkpoint = framework.WorkflowCheckpoint("flow", "hash", state=state)
    allowed = f"{__name__}:Draft"
    files = framework.FileCheckpointStorage("folder", allowed_checkpoint_types=[allowed])
    asyncio.run(files.save(checkpoint))
    assert "Draft" in cli.fails(1, "import", "folder")
    assert "1 checkpoint in 1 run" in cli.ok("import", "folder", "--allow-type", allowed)
    assert "Good day to you" in cli.ok("show", "flow")
    assert checkpoint.checkpoint_id in cli.ok("log", "flow")
