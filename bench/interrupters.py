"""Three ways to interrupt work at a seeded moment.

Each runs the work once undisturbed to learn its moments, and then again with the interrupt.
"""

import asyncio
import signal
import sys
import time
from collections import Counter
from contextlib import suppress

from tests.support.signals import may_handle_signal


class Interrupter:
    def __init__(self, random):
        self.random = random
        self.has_rehearsed = False
        self.has_fired = False
        self.caught = None  # kept with its traceback, as a REPL would

    def run(self, work):
        """`work` is a function, or an async one."""
        try:
            if asyncio.iscoroutinefunction(work):
                asyncio.run(self._run_async(work))
            else:
                self._run(work)
        except (KeyboardInterrupt, asyncio.CancelledError) as error:
            self.caught = error
        self.has_rehearsed = True

    def _run(self, work):
        try:
            self.arm()
            work()
        finally:
            self.disarm()

    async def _run_async(self, work):
        try:
            self.arm()
            await work()
        finally:
            self.disarm()


class Injection(Interrupter):
    """Raises KeyboardInterrupt where Python runs handlers. Each place in the code is as likely."""

    def __init__(self, random):
        super().__init__(random)
        self._visits, self._target, self._modules = Counter(), None, ""

    async def _run_async(self, work):
        self._modules = "casstore"  # asyncio itself does not survive one at every place
        await super()._run_async(work)

    def arm(self):
        if self._visits:
            place = self.random.choice(list(self._visits))
            self._target = place, self.random.randint(1, self._visits[place])
        self._visits = Counter()
        sys.setprofile(self._visit)

    def disarm(self):
        sys.setprofile(None)

    def _visit(self, frame, event, function):
        module = frame.f_globals.get("__name__", "")
        if may_handle_signal(event, function) and module.startswith(self._modules):
            place = frame.f_code, frame.f_lasti
            self._visits[place] += 1
            if (place, self._visits[place]) == self._target and module != __name__:
                self.has_fired = True
                raise KeyboardInterrupt


class Timed(Interrupter):
    def __init__(self, random):
        super().__init__(random)
        self._began = self._seconds = 0.0

    def arm(self):
        self._began = time.perf_counter()
        if self.has_rehearsed:
            self.start_timer(self.random.uniform(1e-6, self._seconds))

    def disarm(self):
        self.stop_timer()
        self._seconds = time.perf_counter() - self._began


class Signal(Timed):
    """A real SIGINT. Under `asyncio.run`, it cancels the main task."""

    def start_timer(self, seconds):
        signal.signal(signal.SIGALRM, self._fire)
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def stop_timer(self):
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _fire(self, *_):
        self.has_fired = True
        signal.raise_signal(signal.SIGINT)


class Cancellation(Timed):
    """Cancels the task once, or at each turn of the loop until it ends, as anyio does."""

    _timer = None

    def start_timer(self, seconds):
        task, repeats = asyncio.current_task(), self.random.random() < 0.5
        self._timer = task.get_loop().call_later(seconds, self._fire, task, repeats)

    def stop_timer(self):
        with suppress(AttributeError):
            self._timer.cancel()

    def _fire(self, task, repeats):
        self.has_fired = True
        task.cancel()
        if repeats:
            self._timer = task.get_loop().call_soon(self._fire, task, repeats)
