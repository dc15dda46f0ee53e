"""The descriptors that carry locks. Neither Ctrl-C nor a `fork` may leave one open unnoticed."""

import os
import threading

from ..._limits import max_open_files

_SHARE_OF_LIMIT = 8  # most of a process's descriptors are the program's to use

mutex = threading.RLock()  # the innermost of all
_open: set["Descriptor"] = set()


class Descriptor:
    def __init__(self) -> None:
        self.fd: int | None = None

    def open(self, path: str | bytes, flags: int = os.O_RDONLY, mode: int = 0o600) -> int:
        with mutex:
            _open.add(self)
            try:
                # Python looks for signals between a call and an assignment, but not inside `map`.
                vars(self).update(zip(["fd"], map(os.open, [path], [flags], [mode]), strict=True))
            except OSError:
                _open.discard(self)
                raise
            assert self.fd is not None
            return self.fd

    def move_to(self, other: "Descriptor") -> None:
        with mutex:
            _open.add(other)
            other.fd, self.fd = self.fd, None
            _open.discard(self)

    def close(self) -> None:
        with mutex:
            fd, self.fd = self.fd, None
            if fd is not None:
                os.close(fd)
            _open.discard(self)


def close_all() -> None:
    """In a forked child, which would keep its parent's locks alive."""
    for descriptor in list(_open):
        descriptor.close()


def are_scarce() -> bool:
    return len(_open) >= max_open_files() // _SHARE_OF_LIMIT
