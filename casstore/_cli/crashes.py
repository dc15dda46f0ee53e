"""Turns a crash into an error. LMDB trusts its pages, so a damaged one can make it fault or abort.

Python's own signal handlers run only once native code has returned, which it never does after a
fault. So the handler is a C callback, which runs at once on the faulting thread. A supervising
parent would also do, but it could pass on neither SIGKILL nor SIGSTOP.
"""

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import Corrupt
from . import exits

_NAMES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL") if os.name == "posix" else ()
_SIGACTION_BYTES = 256  # more than `struct sigaction` takes on any system
_SHOW_CURSOR = b"\x1b[?25h\n"  # the progress display hides it


def _message(name: str) -> bytes:
    problem = f"stopped by {name}, most likely because a page of the store's data file is damaged"
    return f"casstore: {Corrupt(problem)}\n".encode()


# Made in advance, since the heap may be in disorder after a fault.
_MESSAGES = {int(signal.Signals[name]): _message(name) for name in _NAMES}


def _end(number: int) -> None:
    try:
        if os.isatty(2):
            os.write(2, _SHOW_CURSOR)
        os.write(2, _MESSAGES[number])
    finally:
        os._exit(exits.FOUND)  # to the store this is a kill, which loses nothing


_HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_int)(_end)


def report_as_damage() -> None:
    for number in _MESSAGES:
        ctypes.CDLL(None).signal(number, _HANDLER)


@contextmanager
def handlers_restored() -> Iterator[None]:
    saved = {number: ctypes.create_string_buffer(_SIGACTION_BYTES) for number in _MESSAGES}
    for number, action in saved.items():
        ctypes.CDLL(None).sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in saved.items():
            ctypes.CDLL(None).sigaction(number, action, None)
