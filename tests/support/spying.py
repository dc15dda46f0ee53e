"""Gets in between a store's calls to its backend."""

from contextlib import contextmanager

from casstore.backends import Backend

from .internals import open_backend


class Interrupted:
    """A backend that does `action` just before its call number `at`, or before every call."""

    def __init__(self, location, action, at=None):
        self.real = open_backend(location)
        self._action, self._at = action, at
        self._is_exclusive = False
        self.calls = 0
        for name in vars(Backend):
            if not name.startswith("_") and name not in vars(type(self)):
                setattr(self, name, self._forwarding(name))

    def interrupt_at(self, at):
        """Count calls afresh from now."""
        self.calls, self._at = 0, at

    def _interrupt(self):
        if not self._is_exclusive:  # where other writers would wait
            self.calls += 1
            if self._at in (None, self.calls):
                self._action()

    def _forwarding(self, name):
        def forward(*args):
            self._interrupt()
            return getattr(self.real, name)(*args)

        return forward

    @contextmanager
    def exclusive(self, key):
        self._interrupt()
        before, self._is_exclusive = self._is_exclusive, True
        try:
            with self.real.exclusive(key):
                yield
        finally:
            self._is_exclusive = before

    def sweep(self, tighten):
        self._interrupt()
        return self.real.sweep(lambda *args: self._interrupt() or tighten(*args))

    def close(self):
        self.real.close()
