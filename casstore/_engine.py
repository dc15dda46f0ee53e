"""What an open store consists of. The public objects, the recorder and the adapters share one."""

from ._guard import Guard
from ._log.log import Log
from ._run_threads import RunThreads
from .backends import Backend


class Engine:
    def __init__(self, backend: Backend, guard: Guard) -> None:
        self.backend = backend
        self.log = Log(backend)
        self.guard = guard
        self.run_threads = RunThreads()
        self.directory: str | None = None  # for the commands that errors suggest

    def close(self) -> None:
        try:
            self.run_threads.close()
            self.log.close()
            self.backend.close()
        except BaseException:  # Ctrl-C ends the wait for writes, but the rest must still be closed
            self.run_threads.close(wait=False)
            self.log.close(wait=False)
            self.backend.close()
            raise
