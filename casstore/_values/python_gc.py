"""Pauses Python's cycle collector while a large value is decoded.

Python 3.11 collects in the middle of native code, and walks the growing value again and again. That
makes the time to decode grow faster than the value. Later versions wait until the call returns.
"""

import gc
import os
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_pausing_threads: set[int] = set()


def without_collections(work: Callable[[], T]) -> T:
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return work()
    try:
        _pausing_threads.add(threading.get_ident())
        gc.disable()
        return work()
    finally:
        gc.enable()
        _pausing_threads.discard(threading.get_ident())


def _resume_in_child() -> None:
    """The threads that would have done so are not in a forked child."""
    if _pausing_threads:
        gc.enable()
        _pausing_threads.clear()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_resume_in_child)
