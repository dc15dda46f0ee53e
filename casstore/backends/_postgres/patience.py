"""How long a caller waits for the server: it is warned once, and then there is a deadline."""

import logging
from collections.abc import Callable
from time import monotonic

from .failures import unusable

_logger = logging.getLogger("casstore.locks")

_WARNING_SECONDS = 5
_LONGEST_TICK_SECONDS = 2  # after a longer one, it is this process that was stopped

# Asked at each deadline. It says why to give up, or None if the wait is a healthy one.
Verdict = Callable[[], str | None]


class Patience:
    """One wait. The waiter calls `tick` a few times a second."""

    def __init__(self, seconds: float, verdict: Verdict) -> None:
        self._seconds = self._deadline = seconds
        self._verdict = verdict
        self._last_tick = monotonic()
        self._waited = 0.0
        self._has_warned = False

    def tick(self) -> None:
        now = monotonic()
        self._waited += min(now - self._last_tick, _LONGEST_TICK_SECONDS)
        self._last_tick = now
        if self._waited >= _WARNING_SECONDS and not self._has_warned:
            self._has_warned = True
            _logger.warning(
                "casstore has waited %d seconds for the PostgreSQL server, or for a lock there",
                self._waited,
            )
        if self._waited < self._deadline:
            return
        if reason := self._verdict():
            raise unusable(
                f"{reason}. Gave up after {self._deadline:g} seconds; timeout= in the URL sets that"
            )
        self._deadline += self._seconds
