"""Runs code in a new interpreter, which has imported nothing that the test has."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(code, cwd):
    """Returns what it printed. It can import `tests`, and the files in `cwd`."""
    return run_python("-c", textwrap.dedent(code), cwd=cwd)


def run_python(*arguments, cwd):
    # A test may rewrite a module within the second in which its bytecode was cached.
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
