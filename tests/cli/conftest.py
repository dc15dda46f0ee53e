import io
import json
import sys
from typing import NamedTuple

import pytest

from casstore._cli import main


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
        return json.loads(self.ok(*arguments, "--json", **options))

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
