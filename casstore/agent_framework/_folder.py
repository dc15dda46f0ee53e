"""Imports a folder that the framework's `FileCheckpointStorage` wrote."""

import asyncio
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from agent_framework import FileCheckpointStorage
from agent_framework.exceptions import WorkflowCheckpointException

from .. import ContractViolation, InvalidInput, MissingKey, NotFound, Store, Unserializable
from .._adapter import MigrationReport, check_name
from ._checkpoints import Checkpoints, rank_at


class _File(NamedTuple):
    rank: str
    id: str
    workflow: str
    parent: str | None
    path: Path
    size: int


def import_folder(
    store: Store,
    path: str | os.PathLike[str],
    progress: Callable[[int, int], None] | None = None,
    allowed_types: Sequence[str] = (),
) -> MigrationReport:
    """Add the checkpoints that the store lacks. `progress` gets the files done, and their number.

    The files hold pickles, which the framework reads under its allowlist. `allowed_types` adds
    classes to it, each as "module:qualname", and their modules are imported.
    """
    folder = Path(path)
    if not folder.is_dir():  # the framework would create it
        raise NotFound(f"there is no folder {os.fspath(path)!r}")
    files = [_describe(file) for file in sorted(folder.glob("*.json"))]
    if not files:
        raise InvalidInput(f"{os.fspath(path)!r} holds no checkpoint files")
    source = FileCheckpointStorage(folder, allowed_checkpoint_types=list(allowed_types))
    checkpoints = Checkpoints(store)
    stored = {workflow: checkpoints.ranks(workflow) for workflow in {f.workflow for f in files}}
    added = 0
    with asyncio.Runner() as runner:
        for done, file in enumerate(_parents_first(files), 1):
            if stored[file.workflow].get(file.id) != file.rank:
                with _naming(file.path):
                    checkpoint = runner.run(source.load(file.path.stem))
                    draft = checkpoints.capture(checkpoint, keep_time=True)
                checkpoints.commit(checkpoint.workflow_name, draft)
                added += 1
            if progress:
                progress(done, len(files))
    return MigrationReport(len(stored), added, len(files) - added, sum(f.size for f in files))


def _describe(path: Path) -> _File:
    """Only this is kept of each file, since a folder can be far larger than memory."""
    with _naming(path):
        if not path.is_file():
            raise InvalidInput("it is not a regular file")
        data = path.read_bytes()
        match json.loads(data):
            case {"checkpoint_id": str(id), "workflow_name": name, "timestamp": time} as found:
                parent = found.get("previous_checkpoint_id")
                check_name(name, "workflow name")
                if id != path.stem:
                    raise InvalidInput("it is not named after the checkpoint that it holds")
                if parent is None or type(parent) is str:
                    return _File(rank_at(time), id, name, parent, path, len(data))
        raise InvalidInput("it is not a workflow checkpoint")


def _parents_first(files: list[_File]) -> Iterator[_File]:
    """Otherwise by time, so that each step resembles the one before it."""
    waiting = {file.id: file for file in files}
    for file in sorted(files):
        line, next_id = [], file.id
        while (found := waiting.pop(next_id, None)) is not None:
            line.append(found)
            next_id = found.id if found.parent is None else found.parent
        yield from reversed(line)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ContractViolation, MissingKey, Unserializable) as error:
        raise type(error)(f"cannot import {os.fspath(path)!r}: {error}") from None
    except (WorkflowCheckpointException, OSError, ValueError, RecursionError) as error:
        raise InvalidInput(f"cannot import {os.fspath(path)!r}: {error}") from None
