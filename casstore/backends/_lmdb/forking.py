"""Keeps maps and locks from crossing a `fork`.

A child must not inherit an open map, which LMDB forbids it to use, nor a locked descriptor, which
would keep the lock alive after the parent's death.
"""

import itertools
import os
import threading
import weakref
from typing import Protocol


class Resource(Protocol):
    mutex: threading.RLock

    def before_fork(self) -> None: ...

    def in_child(self) -> None: ...


registry_mutex = threading.RLock()

# In order of creation, which is also the order in which their mutexes nest.
_resources: weakref.WeakValueDictionary[int, Resource] = weakref.WeakValueDictionary()
_numbers = itertools.count()
_paused: list[Resource] = []
_list_mutex = threading.RLock()


def watch(resource: Resource) -> None:
    with _list_mutex:
        _resources[next(_numbers)] = resource


def _pause() -> None:
    registry_mutex.acquire()
    _list_mutex.acquire()
    for resource in list(_resources.values()):
        resource.mutex.acquire()
        _paused.append(resource)
        resource.before_fork()


def _resume() -> None:
    while _paused:
        _paused.pop().mutex.release()
    _list_mutex.release()
    registry_mutex.release()


def _resume_child() -> None:
    for resource in _paused:
        resource.in_child()
    _resume()


os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume_child)
