"""Keeps long-term memories, each as a run that is named after its namespace and key."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from .._errors import NotFound
from .._format import heads
from .._format.heads import MEMORY, Head
from .._kinds.memories import (
    DELETED,
    address_of,
    has_ttl,
    is_live,
    name_prefix,
    run_name,
    status_for,
)
from .._kinds.memories import Namespace as Namespace
from .._limits import check_name
from .._log.operations import Write
from .._reports import moment
from .._store import Store
from .head_scan import HeadScan
from .runs import Runs

MemoryWrite = Write

_COMMIT_RUNS = 100  # each run in a commit holds a compressor's memory


class StoredMemory(NamedTuple):
    head: Head
    namespace: Namespace
    key: str
    value: dict[str, Any]
    time: datetime  # of the put


class Memories:
    """A store's memories. One that is deleted or has expired is never returned or listed."""

    def __init__(self, store: Store) -> None:
        self._engine = store._engine
        self._log = store._engine.log
        self._runs = Runs(store, MEMORY)

    def draft(
        self, namespace: Namespace, key: str, value: Mapping[str, Any] | None, ttl: float | None
    ) -> Write:
        """Encode a put now, under the store's contract. None deletes; `ttl` is in minutes."""
        name = run_name(namespace, key)
        check_name(name, "memory's name, which holds its namespace and key,")
        if value is None:
            draft, status = self._runs.draft(name, {}, {"label": DELETED}), DELETED
        else:
            draft = self._runs.draft(name, value, {"memory": [*namespace, key]})
            status = status_for(ttl)
        return Write(heads.run_key(name), [draft], Head(name, MEMORY), status=status, cache=False)

    def commit(self, writes: Sequence[Write]) -> None:
        self._append([write for write in writes if not self._deletes_nothing(write)])

    def _deletes_nothing(self, write: Write) -> bool:
        if write.status != DELETED:
            return False
        head = self._log.view(write.key).find_head()
        return head is None or head.status == DELETED

    def refresh(self, read: Sequence[StoredMemory]) -> None:
        """Restart their times to live. This replaces heads and adds no record."""
        keys = {heads.run_key(memory.head.name) for memory in read if has_ttl(memory.head)}
        writes = [Write(key, cache=False) for key in keys]
        try:
            self._append(writes)
        except NotFound:  # one run was removed meanwhile, which refused the others too
            for write in writes:
                with suppress(NotFound):
                    self._log.append(write)

    def _append(self, writes: list[Write]) -> None:
        # Contending commits queue for their first run, so all must put the same one first.
        writes.sort(key=lambda write: write.key)
        for at in range(0, len(writes), _COMMIT_RUNS):
            self._log.append(*writes[at : at + _COMMIT_RUNS])

    def get(self, namespace: Namespace, key: str) -> StoredMemory | None:
        name = run_name(namespace, key)
        view = self._log.view(heads.run_key(name))
        try:
            manifest, values = view.load_step(-1)
        except NotFound:
            return None
        if not is_live(view.head):
            return None
        value = self._engine.guard.in_run(name).open(view.head, manifest, values)
        return StoredMemory(view.head, namespace, key, value, moment(manifest.time))

    def addresses(self, prefix: Namespace) -> Iterator[tuple[Namespace, str]]:
        """The namespace and key of each memory under `prefix`, in order."""
        scan = HeadScan(self._engine.backend, name_prefix(prefix))
        return (address_of(head.name) for head in scan if is_live(head))

    def namespaces(self, prefix: Namespace, depth: int | None) -> Iterator[Namespace]:
        """In order, and perhaps with repeats. Of those that share `depth` labels, one will do."""
        scan = HeadScan(self._engine.backend, name_prefix(prefix))
        for head in filter(is_live, scan):
            namespace, _ = address_of(head.name)
            yield namespace
            if depth is not None and len(namespace) >= depth:
                scan.skip(name_prefix(namespace[:depth]))
            else:
                scan.skip(run_name(namespace, ""))
