"""What only a real process, pipe, shell or terminal can show."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from subprocess import PIPE

import pytest

import casstore

COMMAND = [sys.executable, "-m", "casstore"]


@casstore.effect(id=lambda invoice: invoice, ignore=["bank"])
def pay(invoice, bank):
    return bank()


def timing_out():
    raise TimeoutError


@pytest.mark.parametrize(
    ("name", "verdict", "expected"),
    [("it's $HOME", 0, {"paid": 1}), ("-r", 1, "live"), ("é\x1b\ud800", 1, "live")],
    ids=["quotes", "dash", "unprintable"],
)
def test_the_command_in_an_error_can_be_pasted(cli, write, store, name, verdict, expected):
    with pytest.raises(TimeoutError), store.record(name):
        pay("inv 1", timing_out)
    with pytest.raises(casstore.InDoubt) as raised, store.record(name):
        pay("inv 1", timing_out)
    commands = re.findall("`(.*?)`", str(raised.value))
    assert re.findall("`(.*?)`", cli.ok("log", "--", name)) == commands
    assert cli.json("runs")[0]["status"] == "in doubt"
    write("RESULT.json", '{"paid": 1}')
    script = f'unset CASSTORE_STORE; casstore() {{ {shlex.join(COMMAND)} "$@"; }}'
    subprocess.run(["bash", "-c", f"{script}; {commands[verdict]}"], check=True)
    with store.record(name):
        assert pay("inv 1", lambda: "live") == expected


def test_a_closed_pipe_is_quiet(cli):
    cli.save("r", {"text": "x" * 1_000_000})
    for arguments in (["restore", "r"], ["runs"]):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=PIPE)
        os.close(writer)
        assert (done.returncode, done.stderr) == (141, b"")


def test_closed_streams_are_no_crash(cli):
    script = f"{shlex.join(COMMAND)} save r - <&- >&-"
    done = subprocess.run(["bash", "-c", script], stderr=PIPE)
    assert (done.returncode, done.stderr) == (1, b"casstore: standard input is empty\n")


def test_ctrl_c_is_quiet(cli, path):
    os.mkfifo("pipe")
    with (
        subprocess.Popen(
            [*COMMAND, "save", "r", "pipe"],
            stderr=PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
        open("pipe", "wb"),  # returns once the command has opened the other end
    ):
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)
    assert not path.exists()


def test_an_ascii_locale_and_no_frameworks(cli):
    cli.save("é😀", {"é": "😀\ud800"})
    script = (
        "import sys, casstore._cli as cli; name = sys.argv[1];"
        "codes = [cli.main(a) for a in (['show', name], ['runs'], ['--help'], ['demo'])];"
        "assert not any(codes) and not {'numpy', 'langgraph', 'psycopg'} & set(sys.modules)"
    )
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(
        [sys.executable, "-c", script, "é😀"], env=os.environ | ascii_only, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout.isascii() and rb"\xe9: " in done.stdout


def test_progress_goes_to_a_terminal_and_never_into_the_report(cli):
    cli.save("r", {})
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "verify", "--json"],
        stdout=PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal says that it has closed
            while data := os.read(ours, 4096):
                shown += data
        os.close(ours)
        assert json.load(process.stdout)["ok"]
    assert b"Verifying" in shown
