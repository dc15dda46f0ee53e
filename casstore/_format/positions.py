"""A record's place in its run: the step that it is or follows, then a count of log entries.

Positions only grow and are never reassigned, whatever gc drops. Zero means "no record".
"""

import re

END = (1 << 63) - 1
_ENTRY_BITS = 32
MAX_STEP = (END >> _ENTRY_BITS) - 1


def of_step(step: int) -> int:
    return (step + 1) << _ENTRY_BITS


def step_at(position: int) -> int:
    """The step at or before `position`; -1 for a log entry that precedes every step."""
    return (position >> _ENTRY_BITS) - 1


def is_step(position: int) -> bool:
    return not position & ((1 << _ENTRY_BITS) - 1)


def shortened(distance: int) -> int:
    """A whole number of steps becomes that number's negative, which msgpack holds in one byte."""
    return -(distance >> _ENTRY_BITS) if is_step(distance) else distance


def lengthened(distance: int) -> int:
    return -distance << _ENTRY_BITS if distance < 0 else distance


def entry_id(position: int) -> str:
    """What users call a log entry: how many steps came before it, then its count since the last."""
    return "{}.{}".format(*divmod(position, 1 << _ENTRY_BITS))


def of_entry_id(text: str) -> int | None:
    found = re.fullmatch(r"([0-9]{1,9})\.([1-9][0-9]{0,8})", text)
    return int(found[1]) << _ENTRY_BITS | int(found[2]) if found else None


def describe(position: int) -> str:
    step = step_at(position)
    if is_step(position):
        return f"step {step}"
    return f"the log after step {step}" if step >= 0 else "the log before the first step"
