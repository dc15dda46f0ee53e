"""What only some backends can tell. The protocol is released, so it cannot gain methods."""

from ._protocol import Backend


def check_can_sweep(backend: Backend) -> None:
    """Raise now what would refuse a sweep, before any work that is meant to end in one."""
    if check := getattr(backend, "check_can_sweep", None):
        check()


def about_holder(backend: Backend, key: bytes) -> str:
    """The end of a message about a run's lock: who has it, or nothing if that is not known."""
    describe = getattr(backend, "describe_holder", None)
    return f": {holder}" if describe and (holder := describe(key)) else ""
