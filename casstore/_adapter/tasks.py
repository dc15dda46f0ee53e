"""Logs the calls of a framework's tasks in the runs that hold its checkpoints."""

from .._kinds.checkpoints import Checkpoints
from .._log.notes import Note
from .._recorder.context import Scope
from .._recorder.effect_locks import EffectLocks
from .._recorder.task_session import TaskSession
from .._store import Store
from .runs import Runs


class TaskSessions:
    def __init__(self, runs: Runs) -> None:
        assert isinstance(runs._kind, Checkpoints)
        self._engine, self._kind = runs._engine, runs._kind
        self._effect_locks = EffectLocks()  # tasks that run side by side may call one effect

    def begin(self, name: str, marks: Note) -> TaskSession:
        """It reads nothing until its first call."""
        return TaskSession(self._engine, name, self._kind, marks, self._effect_locks)


def is_in_store(scope: Scope, store: Store) -> bool:
    """Whether its task's run is in `store`, which may be another handle on the same data."""
    engine, key = scope.session.engine, scope.session.key
    if engine is store._engine:
        return True
    own, other = (side.log.view(key).find_head() for side in (engine, store._engine))
    return own is None or (other is not None and other.family == own.family)
