"""A crash inside LMDB ends the command line with an error, not a signal."""

import ctypes
import signal
import subprocess
import sys

import pytest

from bench.cli_damage import soak

SCRIPT = """
import ctypes, mmap, os, sys, tempfile
from casstore import _cli, _store

def read_past_the_end():
    file = tempfile.TemporaryFile()
    file.truncate(4096)
    mapped = mmap.mmap(file.fileno(), 4096)
    file.truncate(0)
    mapped[0]

_store.Store.stats = lambda store: {fault}
sys.argv[1:] = ["stats"]
sys.exit(_cli.main())
"""


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("SIGSEGV", "ctypes.CDLL(None).strlen(None)"),  # without the GIL
        ("SIGBUS", "read_past_the_end()"),  # with it
        ("SIGABRT", "os.abort()"),
    ],
)
def test_a_fault_in_native_code_names_the_salvage_command(cli, name, fault):
    cli.save("r", {})
    script = SCRIPT.format(fault=fault)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 3 and done.stderr.count("\n") == 1
    assert done.stderr.startswith(f"casstore: stopped by {name}")
    assert "`casstore copy --salvage" in done.stderr


def test_a_program_that_calls_main_keeps_its_own_handlers(cli):
    def handler():
        action = (ctypes.c_void_p * 32)()
        ctypes.CDLL(None).sigaction(signal.SIGSEGV, None, action)
        return action[0]

    before = handler()
    cli.save("r", {})
    assert handler() == before


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs /proc")
def test_damaged_pages_neither_kill_nor_hang_a_verb(tmp_path):
    outcomes = soak(tmp_path, trials=40, seed=0)
    assert not any(outcome.isupper() for outcome in outcomes), outcomes
    assert outcomes["damage reported"]
