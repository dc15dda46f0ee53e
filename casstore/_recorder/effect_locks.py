"""Lets one caller at a time run each effect, and refuses a wait that would never end."""

import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial

from .._errors import InvalidInput
from .._interrupts import Finally
from .call import Call


class Turn:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.key = call.effect_key
        self.around = {outer.effect_key for outer in call.ancestors() if outer.effect_key}
        self.before: Turn | None = None
        self.done: Future[None] = Future()
        self.done.set_running_or_notify_cancel()


class EffectLocks:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: dict[bytes, Turn] = {}
        # For each effect, the effects that were called from inside it and have not returned.
        self._inner: dict[bytes, set[Turn]] = {}

    def take(self, call: Call) -> Finally[Turn | None]:
        """Gives what the call must wait for first."""
        turn = Turn(call)
        return Finally(partial(self._leave, turn), begin=partial(self._join, turn))

    def _join(self, turn: Turn) -> Turn | None:
        with self._lock:
            if turn.around and not turn.around.isdisjoint(self._needed_by(turn.key)):
                raise InvalidInput(
                    f"the effect {turn.call.spec.name!r} would wait for itself: it is called with"
                    " an id that is under way, and cannot finish until this call has"
                )
            for outer in turn.around:
                self._inner.setdefault(outer, set()).add(turn)
            turn.before, self._last[turn.key] = self._last.get(turn.key), turn
        return turn.before

    def _leave(self, turn: Turn) -> None:
        with self._lock:
            for outer in turn.around & self._inner.keys():
                self._inner[outer].discard(turn)
                if not self._inner[outer]:
                    del self._inner[outer]
        if turn.before is None:
            self._end(turn)
        else:  # a caller that was cancelled must not let the next one in early
            turn.before.done.add_done_callback(lambda _: self._end(turn))

    def is_taken(self, key: bytes) -> bool:
        return key in self._last

    def _needed_by(self, key: bytes) -> set[bytes]:
        """The effect, and all that must finish before it can."""
        needed, pending = set(), [key]
        while pending:
            if (key := pending.pop()) not in needed:
                needed.add(key)
                pending += (turn.key for turn in self._inner.get(key, ()))
        return needed

    def _end(self, turn: Turn) -> None:
        with self._lock:
            if self._last.get(turn.key) is turn:
                del self._last[turn.key]
        with suppress(InvalidStateError):  # it was ended once already, and then interrupted
            turn.done.set_result(None)
