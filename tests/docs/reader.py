"""Follows a page of the manual in one shell, as a reader would."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_VARYING = [
    (r"\d{4}-\d\d-\d\d[ T][\d:]+|\d\d:\d\d:\d\d", "TIME"),
    (r"\b(?=[a-f]*\d)[0-9a-f]{8,}\b|\b[a-f]{8,}\b", "ID"),
    (r"<?[\d.]+ ?(ms|s)\b", "DURATION"),
    (r"(?m)^.*: line \d+: +\d+ Killed .*", "Killed"),  # as a shell says it inside a script
]
# The viewer starts this in place of a browser. It loads the first page, and then presses Ctrl-C.
_BROWSER = """#!/bin/sh
curl --silent --fail --location --cookie none --output /dev/null "$1" && touch "$0.worked"
kill -INT $PPID
"""


class Block(NamedTuple):
    language: str
    text: str


class Command(NamedTuple):
    script: str
    output: str | None = None  # what the page shows, if it is in a `console` block


def blocks(page):
    return [Block(*found) for found in re.findall(r"^```(\w*)\n(.*?)^```", page, re.S | re.M)]


def follow(page, folder, environment):
    """Raises AssertionError at a command that fails, or prints other than the page shows."""
    commands = [command for block in blocks(page) for command in _commands(block)]
    with tempfile.TemporaryDirectory() as name:
        results = Path(name)
        browser = results / "browser"
        browser.write_text(_BROWSER)
        browser.chmod(0o700)
        lines = [
            f"{{ {command.script}\n}} >{results}/{n}.out 2>&1; echo $? >{results}/{n}.code"
            for n, command in enumerate(commands)
        ]
        _run("\n".join(lines), folder, {**environment, "BROWSER": str(browser)})
        for n, command in enumerate(commands):
            code, output = ((results / f"{n}.{part}").read_text() for part in ("code", "out"))
            _check(command, int(code), output, has_browsed=(results / "browser.worked").exists())


def _commands(block):
    text = shlex.quote(block.text)
    if file := re.match(r"# (\S+\.\w+)\n", block.text):
        return [Command(f"printf %s {text} >{file[1]}")]
    match block.language:
        case "python":
            return [Command(f"printf %s {text} >example.py && python example.py")]
        case "sql":
            return [Command(f'psql "$ADMIN_URL" --set ON_ERROR_STOP=1 --command {text}')]
        case "sh":
            return list(map(Command, block.text.splitlines()))
        case "console":
            pairs = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.M)
            return [Command(*pair) for pair in pairs]
    raise AssertionError(f"no test runs this block:\n{block.text}")


def _run(script, folder, environment):
    options = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(["bash", "-c", script], start_new_session=True, **options) as shell:
        try:
            shell.wait(900)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # a server that the page left running


def _check(command, code, output, has_browsed):
    story = f"$ {command.script}\n{output}(exit code {code})"
    is_killed = command.output and command.output.endswith("Killed\n")
    assert code == (128 + signal.SIGKILL if is_killed else 0), story
    assert has_browsed or not command.script.startswith("casstore ui"), story
    if command.output is not None:
        assert _words(output) == _words(command.output), story


def _words(output):
    for pattern, name in _VARYING:
        output = re.sub(pattern, name, output)
    return output.split()
