"""Child processes for tests."""

import os
import signal
import subprocess
import sys
import textwrap
import traceback

_TIMEOUT_SECONDS = 60


def forked(work):
    """Start `work` in a forked child. What is returned waits for it, and asserts that it passed."""
    reading, writing = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_TIMEOUT_SECONDS)
            work()
            os._exit(0)
        except BaseException:
            os.write(writing, traceback.format_exc().encode()[-8000:])
        finally:
            os._exit(1)
    os.close(writing)

    def wait():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with open(reading, "rb") as pipe:
            assert code == 0, pipe.read().decode() if code > 0 else signal.Signals(-code)

    return wait


def in_child(work):
    forked(work)()


def python(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
