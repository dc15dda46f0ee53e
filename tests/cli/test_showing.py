import json
import unicodedata
from dataclasses import dataclass
from datetime import date

import pytest

import casstore
from casstore._cli import output

HOSTILE = "\x1b]0;title\x07\x9b[bold red]:smile:[/x]\u202e\u2028\r\n\ud800 😀"


@dataclass
class Plan:
    due: date


@casstore.tool
def search(query):
    return query


@casstore.tool
def broken():
    raise KeyError("x")


@casstore.restartable(ignore=["run"])
def browse(run):
    search("inside")
    run.save({"page": 1})


def test_stored_text_prints_as_text(cli, store):
    with store.record(HOSTILE) as run:
        run.save({HOSTILE: {HOSTILE: HOSTILE}}, label=HOSTILE)
        run.call(HOSTILE, lambda text: text, HOSTILE)
        run.save({HOSTILE: [HOSTILE]})
    for arguments in (
        ["runs"],
        ["log", HOSTILE],
        ["show", HOSTILE, "--step", 0],
        ["diff", HOSTILE, 0, 1],
        ["audit"],
        ["fork", HOSTILE, HOSTILE],
        ["runs", HOSTILE],
        ["gc", "--keep-last", 1],
        ["rm", HOSTILE, "--dry-run"],
    ):
        printed = "".join(cli(*arguments)[1:])
        assert "[bold red]:smile:[/x]" in printed and "😀" in printed, arguments
        kinds = {unicodedata.category(c) for c in printed.replace("\n", "")}
        assert not kinds & {"Cc", "Cf", "Cs", "Zl"}, arguments
    assert cli.json("runs")[0]["name"] == HOSTILE


def test_a_long_name_prints_whole(cli):
    name = "a/b c" * 120
    cli.save(name, {})
    assert name in cli.ok("runs")


def test_objects_show_as_data(cli, store):
    store.run("r").save({"plan": Plan(date(2030, 1, 2)), "raw": b"\0", "pair": (1, 2)})
    assert cli.json("restore", "r") == {
        "plan": {"$type": "Plan", "due": "2030-01-02"},
        "raw": {"$bytes": "AA=="},
        "pair": [1, 2],
    }


def test_long_values_are_cut_for_people_only(cli):
    state = {"text": "x" * 9000, "items": list(range(9000)), "bushy": [[["y" * 99] * 20] * 20] * 20}
    cli.save("r", {}, state)
    for shown in (cli.ok("show", "r"), cli.ok("diff", "r", 0, 1)):
        assert "(9,000 characters)" in shown and "8,970 more" in shown and "8999: 8999" in shown
        assert "--json" in shown and shown.count("\n") < 400
    assert cli.json("show", "r")["state"] == state
    assert cli.json("diff", "r", 0, 1) == [{"path": k, "new": v} for k, v in state.items()]


def test_a_long_listing_is_whole(cli, store, monkeypatch):
    monkeypatch.setattr(output, "_ROWS_MEASURED", 4)
    for number in range(11):
        store.run(f"run-{number}").save({})
    assert cli.ok("runs").count("\n") == 12
    assert len(json.loads(cli.ok("runs", "--json"))) == 11


def test_the_log_has_calls_and_snapshots(cli, store):
    with store.record("r") as run:
        search("cats")
        run.save({}, label="searched")
        with pytest.raises(KeyError):
            broken()
        browse(run)
        assert cli.json("runs")[0]["status"] == "running"
    rows = [line.split()[2:] for line in cli.ok("log", "r").splitlines()]
    assert rows[1][:3] == ["tool", "0.1", "ok"] and rows[1][4:6] == ["ms", 'search(query="cats")']
    assert rows[2][:3] == ["step", "0", "saved"] and rows[2][-1] == "searched"
    assert rows[3][2] == "error" and rows[3][6:8] == ["raised", "KeyError:"]
    assert ["step", "1", "unsafe"] in [row[:3] for row in rows]
    entries = cli.json("log", "r")["entries"]
    assert [(e["type"], e.get("depth"), e.get("safe")) for e in entries] == [
        ("tool", 0, None),
        ("step", None, True),
        ("tool", 0, None),
        ("restartable", 0, None),
        ("tool", 1, None),
        ("step", None, False),
    ]
    assert "finished" in cli.ok("runs")


@pytest.mark.parametrize(("width", "has_date"), [(80, False), (95, False), (96, True), (120, True)])
def test_a_log_fits_the_terminal(cli, store, monkeypatch, width, has_date):
    monkeypatch.setenv("COLUMNS", str(width))
    with store.record("r") as run:
        casstore.effect(id=len, name="refund")(lambda order: order)("long " * 100)
        run.save({}, label="long " * 100)
    lines = cli.ok("log", "r").splitlines()
    assert max(map(len, lines)) <= width
    assert lines[1].startswith(f"{run.latest().time:%Y-}") == has_date
