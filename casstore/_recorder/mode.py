"""How a recording treats the log."""

from typing import NamedTuple


class Mode(NamedTuple):
    replay_only: bool = False  # nothing is called or written
    from_start: bool = False  # no snapshot is resumed from
    is_strict: bool = False  # the job must do all that the log says
    checks_states: bool = False
