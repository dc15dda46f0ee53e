"""Lets one caller at a time run each effect, and refuses a wait that would never end."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple

from .._errors import InvalidInput
from .call import Call


class Turn(NamedTuple):
    call: Call
    done: Future[None]


class EffectLocks:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: dict[bytes, Turn] = {}
        # For each effect, the effects that were called from inside it and have not returned.
        self._inner: dict[bytes, list[bytes]] = {}

    @contextmanager
    def take(self, call: Call) -> Iterator[Turn | None]:
        """Gives what the call must wait for first."""
        key, held = call.effect_key, {c.effect_key for c in call.ancestors() if c.effect_key}
        ours = Turn(call, Future())
        ours.done.set_running_or_notify_cancel()
        with self._lock:
            if held and not held.isdisjoint(self._needed_by(key)):
                raise InvalidInput(
                    f"the effect {call.spec.name!r} would wait for itself: it is called with an id"
                    " that is under way, and cannot finish until this call has"
                )
            for outer in held:
                self._inner.setdefault(outer, []).append(key)
            before, self._last[key] = self._last.get(key), ours
        try:
            yield before
        finally:
            with self._lock:
                for outer in held:
                    self._inner[outer].remove(key)
                    if not self._inner[outer]:
                        del self._inner[outer]
            if before is None:
                self._end(key, ours)
            else:  # a caller that was cancelled must not let the next one in early
                before.done.add_done_callback(lambda _: self._end(key, ours))

    def is_taken(self, key: bytes) -> bool:
        return key in self._last

    def _needed_by(self, key: bytes) -> set[bytes]:
        """The effect, and all that must finish before it can."""
        needed, pending = set(), [key]
        while pending:
            if (key := pending.pop()) not in needed:
                needed.add(key)
                pending += self._inner.get(key, ())
        return needed

    def _end(self, key: bytes, turn: Turn) -> None:
        with self._lock:
            if self._last.get(key) is turn:
                del self._last[key]
        turn.done.set_result(None)
