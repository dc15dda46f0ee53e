"""An effect's lock between processes, which tells one that is under way from one in doubt."""

import threading
from collections.abc import Callable

from .session import Session


class ProcessLock:
    """An async caller takes it on a worker thread, and may be cancelled before that is done."""

    def __init__(self, session: Session, key: bytes) -> None:
        self._session = session
        self._key = key
        self._mutex = threading.Lock()
        self._release: Callable[[], None] | None = None
        self._is_over = False

    def take(self) -> bool:
        with self._mutex:
            if not (self._release or self._is_over):
                self._release = self._session.hold_effect(self._key)
            return self._release is not None

    def release(self) -> None:
        with self._mutex:
            self._is_over = True
            if self._release:
                self._release()
                self._release = None
