import io
import json
import re
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from casstore.__main__ import main

MANUAL = (Path(__file__).parents[2] / "docs/reference/cli.md").read_text()


def documented_keys(verb):
    reports = MANUAL.partition("## JSON reports")[2]
    [row] = re.findall(rf"^- `{verb}`:(.*)", reports.partition("Each of")[0], re.MULTILINE)
    return set(
        re.findall(r"`(\w+)`", row + reports.partition("Each of")[2] * (verb in ("log", "show")))
    )


def keys_in(report):
    if isinstance(report, list):
        return set().union(*map(keys_in, report))
    if not isinstance(report, dict):
        return set()
    stored = {"state", "old", "new", "label", "args", "value", "dropped_steps"}
    stored |= {"result", "error_details"}
    return set(report) | keys_in([value for key, value in report.items() if key not in stored])


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Cli:
    """Runs the command line in this process."""

    def __init__(self, capsys, monkeypatch):
        self._capsys, self._monkeypatch = capsys, monkeypatch

    def __call__(self, *arguments, stdin=b""):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        code = main(list(map(str, arguments)))
        return Result(code, *self._capsys.readouterr())

    def ok(self, *arguments, **options):
        code, out, err = self(*arguments, **options)
        assert (code, err) == (0, "")
        return out

    def json(self, *arguments, **options):
        """Every report that a test sees is also held against the manual."""
        report, verb = json.loads(self.ok(*arguments, "--json", **options)), arguments[0]
        assert verb == "restore" or keys_in(report) <= documented_keys(verb)
        return report

    def fails(self, code, *arguments, **options):
        """Returns the one line of the error."""
        result = self(*arguments, **options)
        assert (result.code, result.out) == (code, ""), result.err
        assert result.err.startswith("casstore: ") and result.err.count("\n") == 1
        assert not result.err.startswith("casstore: unexpected")
        return result.err

    def save(self, run, *states, options=()):
        lines = "\n".join(map(json.dumps, states))
        return self.json("save", run, "-", *options, stdin=lines.encode())


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path, path):
    """Works in a folder of its own, on the store at `path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CASSTORE_STORE", str(path))
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.delenv("CASSTORE_KEY_FILE", raising=False)
    return Cli(capsys, monkeypatch)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        file = tmp_path / name
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return write
