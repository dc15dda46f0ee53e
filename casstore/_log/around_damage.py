"""Reads what is sound in a damaged run. Each segment decodes alone, so damage ends with it."""

from collections.abc import Iterator

from .._errors import Corrupt
from .segment import Manifest
from .view import View


def scan_around_damage(view: View, stop: int) -> Iterator[Manifest | Corrupt]:
    """Records up to `stop`, oldest first, with an error in the place of each unreadable stretch."""
    start: int | None = 0
    while start is not None:
        try:
            for manifest in view.scan(start, stop):
                yield manifest
                start = manifest.position + 1
            return
        except Corrupt as damage:
            yield damage
        segments = view.backend.outline(view.key)[1]
        start = min((at for at, _ in segments if start < at <= stop), default=None)
