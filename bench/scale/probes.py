"""Peak memory, and targets that are ratios."""

import ctypes
import gc
from contextlib import suppress
from pathlib import Path

from ..measure import Target


class PeakMemory:
    """After the block, `extra` is how far the resident size rose, mapped files included."""

    def __enter__(self):
        gc.collect()
        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)  # or the block would reuse freed memory unseen
        Path("/proc/self/clear_refs").write_text("5")
        self._before = _status("VmRSS")
        return self

    def __exit__(self, *exc_info):
        self.extra = max(0, _status("VmHWM") - self._before)


def _status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def within(claim, limit, measured, reference):
    ratio = measured / reference
    return Target(f"{claim}: at most {limit:g} x", f"{ratio:.2f} x", ratio <= limit)
