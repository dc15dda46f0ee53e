"""Which recording, and which call in it, the running code belongs to."""

import os
import threading
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from .._errors import InvalidInput

if TYPE_CHECKING:
    from .call import Call
    from .session import Session


class Scope(NamedTuple):
    session: "Session"
    call: "Call | None" = None


current: ContextVar[Scope | None] = ContextVar("casstore_scope", default=None)

# Each recording that is under way in this process, with the thread that began it.
under_way: dict["Session", int] = {}


def scope_for(name: str) -> Scope | None:
    """None means that the function is simply called."""
    scope = current.get()
    if scope is not None:
        scope.session.check_open(name)
        return scope
    thread = threading.current_thread()
    owners = [ident for session, ident in list(under_way.items()) if session.pid == os.getpid()]
    if owners and thread is not threading.main_thread() and thread.ident not in owners:
        raise InvalidInput(
            f"{name!r} was called from a thread that is outside the recording under way, so it"
            " would go unrecorded; start threads with run.map, or in a copy of the caller's context"
        )
    return None
