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
        self.run_threads.wait_for_all()
        self.backend.close()
        self.log.forget()
