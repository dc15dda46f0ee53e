"""Compares contracts as heads hold them. Patterns are compared by their text, to be certain."""

from collections.abc import Iterable

import ormsgpack

from .framing import parsing


def is_as_strict(new: bytes, old: bytes) -> bool:
    """Whether `new` stores nothing that `old` would not, and nothing in clear that it seals."""
    if new == old or not (new and old):
        return new == old or not old
    with parsing("a run's contract"):
        (allow, encrypt, drop), (had_allow, had_encrypt, had_drop) = map(
            ormsgpack.unpackb, (new, old)
        )
        if not (_cover(drop, had_drop) and _cover([*encrypt, *drop], had_encrypt)):
            return False
        if had_allow is None:
            return True
        return allow is not None and _cover([*had_allow, *had_encrypt], [*allow, *encrypt])


def _cover(wide: list[str], narrow: Iterable[str]) -> bool:
    return all(any(f"{path}.".startswith(f"{rule}.") for rule in wide) for path in narrow)
