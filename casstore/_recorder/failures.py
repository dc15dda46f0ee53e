"""Tells the errors that ended a run, which are tried again, from those that it caught."""

from collections import deque
from typing import NamedTuple

from .call import Call
from .raised import causes

_REMEMBERED = 256  # each keeps its traceback alive


class _Failure(NamedTuple):
    error: BaseException
    call: Call
    calls_begun: int  # by the time that it was raised


class Failures:
    def __init__(self) -> None:
        self._failures: deque[_Failure] = deque(maxlen=_REMEMBERED)
        self._joined: list[BaseException] = []

    def add(self, error: BaseException, call: Call, calls_begun: int) -> None:
        self._failures.append(_Failure(error, call, calls_begun))

    def join(self, errors: list[BaseException]) -> None:
        """The first is about to be raised on behalf of them all."""
        self._joined = errors

    def ending_the_run(self, fatal: BaseException, calls_begun: int) -> list[Call]:
        behind = {id(cause): is_certain for cause, is_certain in causes(fatal)}
        if self._joined and id(self._joined[0]) in behind:
            for error in self._joined[1:]:
                behind |= {id(cause): is_certain for cause, is_certain in causes(error)}
        failures = list(self._failures)
        involved = [failure for failure in failures if id(failure.error) in behind]
        ended = [failure for failure in involved if behind[id(failure.error)]]
        # An error that is only the context of the fatal one counts if nothing ran in between.
        ended = ended or [failure for failure in involved if failure.calls_begun == calls_begun]
        if not ended:
            return []
        outer = {failure.call for failure in ended}
        inner = [f.call for f in involved if outer.intersection(f.call.ancestors())]
        # Calls that ran beside a fatal one, and failed after it, had no chance to be caught.
        later = failures[failures.index(ended[0]) :]
        beside = [f.call for f in later if f.call.number <= ended[0].calls_begun]
        return list(dict.fromkeys([*(failure.call for failure in ended), *inner, *beside]))
