"""A record's place in its run: the step that it is or follows, then a count of log entries.

Positions only grow and are never reassigned, whatever gc drops. Zero means "no record".
"""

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


def describe(position: int) -> str:
    step = step_at(position)
    if is_step(position):
        return f"step {step}"
    return f"the log after step {step}" if step >= 0 else "the log before the first step"
