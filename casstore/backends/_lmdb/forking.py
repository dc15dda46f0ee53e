"""Keeps maps and locks from crossing a `fork`.

A child must not inherit an open map, which LMDB forbids it to use, nor a locked descriptor, which
would keep the lock alive after the parent's death.
"""

import itertools
import os
import threading
import weakref
from contextlib import suppress
from typing import Protocol

from . import descriptors, waiting


class Resource(Protocol):
    mutex: threading.RLock

    def before_fork(self) -> None: ...


registry_mutex = threading.RLock()

# In order of creation, which is also the order in which their mutexes nest.
_resources: weakref.WeakValueDictionary[int, Resource] = weakref.WeakValueDictionary()
_numbers = itertools.count()
_taken: list[threading.RLock] = []
_list_mutex = threading.RLock()


def watch(resource: Resource) -> None:
    with _list_mutex:
        _resources[next(_numbers)] = resource


def _pause() -> None:
    registry_mutex.acquire()
    _take(_list_mutex)
    for resource in list(_resources.values()):
        _take(resource.mutex)
        resource.before_fork()
    _take(descriptors.mutex)


def _take(mutex: threading.RLock) -> None:
    _taken.append(mutex)
    mutex.acquire()


def _resume() -> None:
    while _taken:
        with suppress(RuntimeError):  # Ctrl-C ended the wait for it
            _taken.pop().release()
    registry_mutex.release()


def _resume_child() -> None:
    descriptors.close_all()
    waiting.forget_threads()
    _resume()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume_child)
