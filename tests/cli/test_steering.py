import contextlib
import json

import httpx2
import pytest

import casstore
from tests.support.crashing import in_child

KEY = bytes(range(32))


@casstore.tool
def ask(messages):
    return f"reply {len(messages)}"


@casstore.tool
def lookup(name):
    return {"ann": 7}[name]


def failing_job(path, **options):
    with casstore.open(path, **options) as store, store.record("job"):
        lookup("ann")
        try:
            lookup("sk-" + "hunter2")
        except KeyError as error:
            raise RuntimeError(f"no customer {error}\n\x1b[31msecond line") from error


def fail(path, **options):
    with pytest.raises(RuntimeError):
        in_child(failing_job, path, **options)


def test_the_log_says_what_calls_returned_and_why_the_run_failed(cli, path):
    fail(path)
    text = cli.ok("log", "job")
    assert 'lookup(name="ann") -> 7' in text and "raised KeyError: sk-hunter2" in text
    assert "Failed: RuntimeError: no customer 'sk-hunter2'\n\\x1b[31msecond line\n" in text
    assert "Caused by: KeyError" in text and ", in failing_job" in text
    error, cause = cli.json("log", "job")["failure"]
    assert (error["type"], cause["type"]) == ("RuntimeError", "KeyError")
    assert cause["traceback"][-1] == [
        __file__,
        lookup.__wrapped__.__code__.co_firstlineno + 2,
        "lookup",
    ]
    with casstore.open(path) as store, store.record("job"):
        pass
    assert cli.json("log", "job")["failure"] == []


@pytest.mark.parametrize(
    ("contract", "key", "message", "has_traceback"),
    [
        ({"encrypt": ["lookup.args", "lookup.error"]}, KEY, "<sealed>", True),
        ({"drop": ["lookup.error"]}, None, None, True),
        ({"allow": ["lookup"], "encrypt": ["lookup"]}, KEY, None, False),
        ({"allow": ["lookup", "*.error"], "encrypt": ["lookup"]}, KEY, None, False),
        ({"allow": ["**"], "drop": ["lookup.error"]}, None, None, True),
    ],
)
def test_a_failure_does_not_quote_what_the_contract_hides(
    cli, path, contract, key, message, has_traceback
):
    fail(path, contract=casstore.Contract(**contract), key=key)
    with casstore.open(path, key=key) as store, casstore.open("copy", key=key) as target:
        store.copy(target, reseal=True)
    for store in (path, "copy"):
        error = cli.json("log", "job", "--store", store)["failure"][0]
        assert (error["type"], error["message"]) == ("RuntimeError", message)
        assert bool(error["traceback"]) == has_traceback
        assert "Failed: RuntimeError" in cli.ok("log", "job", "--store", store)
        assert cli.json("audit", "--canary", "'sk-hunter2'", "--store", store)["ok"]


def test_an_allowlist_can_name_the_failure(cli, path):
    fail(path, contract=casstore.Contract(allow=["lookup", "__run__"], drop=["lookup.error"]))
    assert "Failed: RuntimeError: no customer" in cli.ok("log", "job")


def test_a_new_contract_covers_a_failure_that_is_copied(cli, path, write):
    fail(path)
    assert cli("audit", "--canary", "no customer").code == 3
    cli.ok("copy", "clean", "--contract", write("c.toml", 'drop = ["lookup.args"]'))
    assert cli.json("audit", "--canary", "no customer", "--store", "clean")["ok"]


def test_a_failure_holds_no_credential_of_a_request(cli, store):
    token = "sk-live-0123456789abcdef"
    request = httpx2.Request("GET", f"https://api.test/v1?key={token}")
    response = httpx2.Response(401, request=request)
    with pytest.raises(RuntimeError), store.record("job"):
        try:
            response.raise_for_status()
        except httpx2.HTTPStatusError as error:
            raise RuntimeError(f"{token} was refused") from error
    assert "was refused" in cli.ok("log", "job")
    assert cli.json("audit", "--canary", token)["ok"]


def test_an_error_that_cannot_be_printed_still_ends_the_run_as_itself(cli, store):
    class Broken(Exception):
        def __str__(self):
            raise ValueError

    with pytest.raises(Broken), store.record("job"):
        raise Broken
    assert cli.json("log", "job")["failure"][0]["type"].endswith("Broken")


def test_a_failure_keeps_a_message_that_is_not_unicode(cli, store):
    with pytest.raises(ValueError), store.record("job"):
        raise ValueError("cannot read caf\udce9.txt")
    assert "Failed: ValueError: cannot read caf\\udce9.txt" in cli.ok("log", "job")


def test_filters(cli, path, store):
    with store.record("job") as run:
        for n in range(300):
            with contextlib.suppress(KeyError):
                lookup("bob" if n == 3 else "ann") if n % 2 else ask([n])
            run.save({"n": n}) if n % 50 == 0 else None

    def ids(*options):
        return [entry["id"] for entry in cli.json("log", "job", *options)["entries"]]

    assert len(ids()) == 306 and ids("--last", 1000) == ids()
    assert ids("--last", 60) == ids()[-60:]
    assert ids("--name", "ask", "--last", 3) == [c.id for c in run.calls(name="ask")][-3:]
    assert ids("--status", "error", "--last", 2) == [next(run.calls(status="error")).id]
    assert (
        ids("--status", "done") == ids("--status", "ok") == [c.id for c in run.calls(status="done")]
    )
    assert cli.ok("log", "job", "--name", "nothing") == "No call matches.\n"
    assert "one of done, error" in cli.fails(2, "log", "job", "--status", "broken")
    assert "--last" in cli.fails(2, "log", "job", "--last", 0)


def test_long_histories_are_short_on_request_and_one_call_is_whole(cli, store):
    messages = [f"message {n} " * 500 for n in range(100)]
    with store.record("job"):
        for n in range(15):
            ask(messages[: 80 + n])
    assert len(cli.ok("log", "job")) < 3000
    short = cli.json("log", "job", "--short")
    assert len(json.dumps(short)) < 10_000
    last = short["entries"][-1]
    assert last["result"] == "reply 94" and last["args"]["messages"].startswith('["message 0')
    call = cli.json("show", "job", "--call", last["id"])
    assert call["args"] == {"messages": messages[:94]}
    assert call == {"run": "job"} | cli.json("log", "job")["entries"][-1]
    assert 'result: "reply 94"' in cli.ok("show", "job", "--call", last["id"])
    assert "no call with the id '0.99'" in cli.fails(1, "show", "job", "--call", "0.99")
    assert "--step" in cli.fails(2, "show", "job", "--call", "0.1", "--step", 0)


def test_a_long_revealed_log_never_passes_through_a_file(cli, path, monkeypatch):
    with casstore.open(path, key=casstore.Keyring.create("keys")) as store, store.record("job"):
        ask([casstore.Secret("hunter2" * 1_300_000)])
    monkeypatch.setattr("tempfile.tempdir", "no such folder")
    assert "hunter2" in cli.ok("log", "job", "--json", "--reveal", "--key-file", "keys")


def test_forget(cli, store):
    with store.record("job"):
        lookup("ann")
    assert "no call with the id" in cli.fails(1, "forget", "job", "0.1", "0.2")
    assert cli.json("forget", "job", "0.1") == {"run": "job", "forgotten": ["0.1"], "warnings": []}
    assert "from_start" in cli.ok("forget", "job", "0.1")
    assert "forgotten" in cli.ok("log", "job", "--status", "forgotten")


def refund(path, name):
    with casstore.open(path) as store, store.record(name) as run:
        return run.ask("approve", {"cents": 500})


def test_runs_shows_what_waits_and_answer_lets_it_go_on(cli, path):
    cli.save("other", {})
    for name in ("ann/1", "bob/1"):
        with pytest.raises(casstore.Waiting):
            in_child(refund, path, name)
    assert "waiting  needs an answer to approve" in cli.ok("runs")
    assert [run["name"] for run in cli.json("runs", "--status", "waiting")] == ["ann/1", "bob/1"]
    assert [run["waiting_for"] for run in cli.json("runs", "--prefix", "bob/")] == [["approve"]]
    assert cli.ok("runs", "--status", "failed") == "No run matches.\n"
    assert "one of running" in cli.fails(2, "runs", "--status", "stuck")
    text = cli.ok("log", "ann/1")
    assert 'approve(content={"cents": 500})' in text and "casstore answer ann/1 approve" in text

    assert "no question named 'ok'" in cli.fails(1, "answer", "ann/1", "ok", "-", stdin=b"1")
    cli.fails(1, "answer", "ann/1", "approve", "-", stdin=b"yes")
    cli.json("answer", "ann/1", "approve", "-", stdin=b'\xef\xbb\xbf"yes"\r\n')
    assert "already" in cli.fails(1, "answer", "ann/1", "approve", "-", stdin=b"false")
    assert "answered; start it again" in cli.ok("runs", "--prefix", "ann")
    assert '-> "yes"' in cli.ok("log", "ann/1")
    assert in_child(refund, path, "ann/1") == "yes"


@pytest.mark.parametrize("count", [200, 50_000])
def test_diff_shows_the_changed_lines_of_a_long_text(cli, count):
    lines = [f"line {n}" for n in range(1, count)]
    old, new = "\n".join(lines), "\n".join([*lines[:99], "changed", "added", *lines[100:]])
    cli.save("r", {"text": old}, {"text": new})
    assert cli.ok("diff", "r", 0, 1).splitlines() == [
        "~ text:",
        "  @ line 98",
        *("    line 98", "    line 99", "  - line 100", "  + changed", "  + added"),
        *("    line 101", "    line 102"),
        "1 change.",
    ]
    assert cli.json("diff", "r", 0, 1) == [{"path": "text", "old": old, "new": new}]


def test_diff_finds_changes_that_are_far_apart_or_deep_in_one_line(cli):
    lines = [f"line {n}" for n in range(50_000)]
    edited = ["first", *lines[:40_000], *lines[40_001:]]
    cli.save("far", {"text": "\n".join(lines)}, {"text": "\n".join(edited)})
    changed = [line for line in cli.ok("diff", "far", 0, 1).splitlines() if line[2] in "+-"]
    assert changed == ["  + first", "  - line 40000"]
    cli.save("deep", *({"text": "word " * 900 + word + " word" * 900} for word in ("cat", "dog")))
    _, _, removed, added, _ = cli.ok("diff", "deep", 0, 1).splitlines()
    assert "word cat word" in removed and "word dog word" in added


def test_diff_finds_one_change_among_repeated_lines_and_one_that_is_long(cli):
    def changed(name, *texts):
        cli.save(name, *({"text": "\n".join(lines)} for lines in texts))
        return [line for line in cli.ok("diff", name, 0, 1).splitlines() if line[2] in "+-"]

    rows = ["ok"] * 500
    assert changed("table", [*rows, "ok", *rows], [*rows, "bad", *rows]) == ["  - ok", "  + bad"]
    lines, added = [f"line {n}" for n in range(5000)], [f"new {n}" for n in range(2500)]
    assert changed("long", lines, [*lines[:99], *added, *lines[99:]])[0] == "  + new 0"
