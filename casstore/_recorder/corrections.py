"""How `forget` and `resolve` write to a run that nobody is recording."""

from collections.abc import Callable, Collection, Sequence

from .._engine import Engine
from .._format import heads
from .._interrupts import Finally
from .._log.operations import Draft, Write


def holding(engine: Engine, run: str) -> Finally[bytes]:
    """Holds the lock of a run that exists, and gives its key."""
    key = heads.run_key(run)
    engine.log.view(key).read_head()
    release: Callable[[], None] | None = None

    def begin() -> bytes:
        nonlocal release
        release = engine.log.hold(key, run)
        return key

    return Finally(lambda: release and release(), begin=begin)


def correction(key: bytes, drafts: Sequence[Draft], settles: Collection[bytes] = ()) -> Write:
    """Its claim fences a holder whose lease has lapsed."""
    return Write(
        key, drafts, claims=True, status=heads.FAILED, only_from=heads.RUNNING, settles=settles
    )
