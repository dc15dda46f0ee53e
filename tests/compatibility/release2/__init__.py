"""Stores as version 0.2.0 wrote them: format 1, with every feature that its header can name.

As in `format1`, each module has a `write` and a `check`, and nothing here may change or move.
"""

from pathlib import Path

from tests.support.crashing import die, killed

STORED = Path(__file__).parent / "stored"
SCHEMA = "release2"

called = []
_fatal = set()


def live(name):
    """Stands for the work of a call that is really made."""
    if name in _fatal:
        die()
    called.append(name)
    return f"did {name}"


def kill_at(name, job, *arguments):
    def child():
        _fatal.add(name)
        job(*arguments)

    killed(child)


def calls_of(job, *arguments, **options):
    """What the job returns, and the calls that it really makes."""
    called.clear()
    return job(*arguments, **options), list(called)
