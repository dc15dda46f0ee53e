"""How `forget` and `resolve` write to a run that nobody is recording."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from .._engine import Engine
from .._format import heads
from .._log.operations import Draft, Write


@contextmanager
def holding(engine: Engine, run: str) -> Iterator[bytes]:
    """Holds the lock of a run that exists, and gives its key."""
    key = heads.run_key(run)
    engine.log.view(key).read_head()
    release = engine.log.hold(key, run)
    try:
        yield key
    finally:
        release()


def correction(key: bytes, drafts: Sequence[Draft], settles: Collection[bytes] = ()) -> Write:
    """Its claim fences a holder whose lease has lapsed."""
    return Write(
        key, drafts, claims=True, status=heads.FAILED, only_from=heads.RUNNING, settles=settles
    )
