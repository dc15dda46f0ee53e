"""The calls of one try of a framework's task, logged among the checkpoints of its run.

Nothing holds the run, since a framework says neither when a task begins nor when it ends, and its
tasks run side by side. An effect has a lock of its own instead.
"""

import secrets
import threading
from collections.abc import Callable

from .._engine import Engine
from .._errors import NotFound
from .._format.header import FORGOTTEN_CALLS
from .._format.heads import LANGGRAPH, Head
from .._kinds.checkpoints import Checkpoints
from .._log.head_updates import check_contract, check_kind
from .._log.index import Index
from .._log.notes import Note
from .._log.operations import Expect, Write, now
from .._log.view import View
from .call import Call
from .driving import Driver
from .effect_locks import EffectLocks
from .mode import Mode
from .pending_calls import ranges_of
from .session import Session
from .timeline import FORGOTTEN

_RANDOM_TICKET_BITS = 11  # tasks of other processes may begin a call in the same microsecond


class TaskSession(Session):
    is_task = True

    def __init__(
        self, engine: Engine, name: str, kind: Checkpoints, marks: Note, locks: EffectLocks
    ) -> None:
        """`marks` go into each entry's note. Its lane and key are the same in every try."""
        super().__init__(engine, name, Mode())
        self.marks, self.effect_locks, self.is_open = marks, locks, True
        self._kind, self.is_one_conversation = kind, kind.name == LANGGRAPH
        self._preparing = threading.Lock()
        self._is_prepared = False
        self._last_ticket = 0

    async def prepare(self, call: Call, driver: Driver) -> None:
        needs_own = call.spec.is_agent_call and call.spec.business_id is not None
        if call.task and (needs_own or not self._is_prepared):
            await call.task.wait_for_checkpoints(driver, own=needs_own)
        if not self._is_prepared:
            await driver.store(self._prepare)

    def _prepare(self) -> None:
        with self._preparing:
            if self._is_prepared:
                return
            log = self.engine.log
            view = log.view(self.key)
            if view.find_head() is None:  # its first checkpoint may be on its way
                log.append(Write(self.key, new=Head(self.name, self._kind.name)))
            positions = view.consistently(self._pending_positions, view)
            self.head = view.head
            check_contract(self.guard.contract._encoded, self.head)
            deleted = f"run {self.name!r} was deleted while one of its tasks ran"
            self._is_holder = Expect({"family": self.head.family}, NotFound, deleted)
            self._read_log(view)
            self.pending.resume(ranges_of(positions))
            self._is_prepared = True

    def _pending_positions(self, view: View) -> list[int]:
        """Of the entries of earlier tries, unless a checkpoint has since reflected them."""
        index = Index(view)
        check_kind(view.head, self._kind.name)
        found = index.find(self.marks["lane"], self.marks["key"]).entries
        # The task of another branch may have the same key. Only a lost checkpoint's calls pass on.
        others = {entry.note.get("checkpoint") for entry in found} - {self.marks.get("checkpoint")}
        stored = {key for key in others if key and index.find(self.marks["lane"], key).step}
        found = [entry for entry in found if entry.note.get("checkpoint") not in stored]
        if not found:
            return []
        for step in view.scan(found[0].position, view.head.latest):
            if step.is_step and self._kind.reflects(step.note, found[0].note):
                found = [entry for entry in found if entry.position > step.position]
                if not found:
                    return []
        tickets = {entry.note["ticket"] for entry in found}
        self._last_ticket = max(tickets)
        if FORGOTTEN_CALLS in view.head.features:
            found += [e for e in index.find("", FORGOTTEN).entries if e.note["ticket"] in tickets]
        return [entry.position for entry in found]

    def _new_ticket(self, call: Call) -> int:
        by_time = now() << _RANDOM_TICKET_BITS | secrets.randbits(_RANDOM_TICKET_BITS)
        self._last_ticket = max(by_time, self._last_ticket + 1)
        return self._last_ticket

    def hold_effect(self, key: bytes) -> Callable[[], None] | None:
        return self.engine.backend.hold(key)
