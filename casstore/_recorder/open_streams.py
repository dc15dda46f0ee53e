"""What a session knows of its streams."""

from collections import deque
from dataclasses import dataclass, field
from types import CodeType
from typing import TYPE_CHECKING

from .batches import running_frames
from .call import Call
from .raised import causes

if TYPE_CHECKING:
    from .streams import Stream


@dataclass
class OpenStreams:
    open: dict["Stream", None] = field(default_factory=dict)
    dropped: deque["Stream"] = field(default_factory=deque)  # let go where no write was safe
    # Those cut since the last call began, each with the instructions that were running then.
    cut: list[tuple[Call, dict[CodeType, int]]] = field(default_factory=list)
    is_failing: bool = False  # an error is ending the recording

    def note_cut(self, call: Call) -> None:
        self.cut.append((call, {f.f_code: f.f_lasti for f in reversed(running_frames())}))

    def cut_by(self, error: BaseException) -> list[Call]:
        """A `for` loop that an error leaves closes its generator just as `break` does."""
        interrupted = []
        for cause, _ in causes(error):
            raised_at, traceback = [], cause.__traceback__
            while traceback:
                raised_at.append((traceback.tb_frame.f_code, traceback.tb_lasti))
                traceback = traceback.tb_next
            for call, running in self.cut:
                shared = [running[code] == at for code, at in raised_at if code in running]
                interrupted += [call] if shared and shared[-1] else []
        return list(dict.fromkeys(interrupted))
