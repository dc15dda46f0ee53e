"""What only the command line offers, for tests of something else."""

import io
import json
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from casstore.__main__ import main


class CommandFailed(Exception):
    pass


def report(location, *arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = main([*arguments, "--store", str(location), "--json"])
    if code:
        raise CommandFailed(f"exit {code}: {err.getvalue()}")
    return json.loads(out.getvalue())


def log_entries(location, run):
    return report(location, "log", run)["entries"]


def resolve(location, run, effect, *, applied, result=None):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "result.json")
        file.write_text(json.dumps(result))
        verdict = ["--applied", str(file)] if applied else ["--not-applied"]
        report(location, "resolve", run, effect, *verdict)
