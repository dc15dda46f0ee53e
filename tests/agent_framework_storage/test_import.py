import asyncio
from datetime import datetime

import pytest
from agent_framework import FileCheckpointStorage

import casstore
from tests.support.internals import import_folder

from .support import checkpoint, spelled
from .workflows import Approval, finish

APPROVAL = f"{Approval.__module__}:Approval"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "checkpoints"


def write(folder, *checkpoints):
    files = FileCheckpointStorage(folder, allowed_checkpoint_types=[APPROVAL])
    for saved in checkpoints:
        asyncio.run(files.save(saved))


def contents(folder):
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}


def test_imported_workflows_are_the_same_and_resume(folder, any_store, any_storage):
    files = FileCheckpointStorage(folder)
    outputs = asyncio.run(finish("group_chat", files))
    asyncio.run(finish("fan_in", files))
    before = contents(folder)
    report = import_folder(any_store, folder)
    assert contents(folder) == before
    assert (report.runs, report.checkpoints, report.skipped) == (2, len(before), 0)
    assert report.source_bytes == sum(len(data) for data, _ in before.values())

    imported = asyncio.run(any_storage.list_checkpoints(workflow_name="group_chat"))
    for found, step in zip(imported, any_store.run("group_chat").history(), strict=True):
        assert spelled(found) == spelled(asyncio.run(files.load(found.checkpoint_id)))
        assert step.time == datetime.fromisoformat(found.timestamp)
    assert asyncio.run(finish("group_chat", any_storage, imported[1].checkpoint_id)) == outputs


def test_an_interrupted_import_goes_on_and_parents_come_first(folder, store, storage):
    ids = ["z", "y", "x", "w"]  # neither their names nor their clocks give the order
    write(folder, *map(checkpoint, ids, ["flow"] * 4, [None, *ids], [9, 5, 5, 1]))

    def interrupt(done, total):
        if (done, total) == (2, 4):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_folder(store, folder, interrupt)
    report = import_folder(store, folder)
    assert (report.checkpoints, report.skipped) == (2, 2)
    assert asyncio.run(storage.list_checkpoint_ids(workflow_name="flow")) == ids
    assert store.stats().steps == 4


def test_a_users_class_is_unpickled_only_when_it_is_allowed(folder, store, storage):
    write(folder, checkpoint(state={"request": Approval("pay?", {})}))
    with pytest.raises(casstore.InvalidInput, match=r"c1\.json.*blocked.*Approval"):
        import_folder(store, folder)
    import_folder(store, folder, allowed_types=[APPROVAL])
    assert asyncio.run(storage.load("c1")).state == {"request": Approval("pay?", {})}


@pytest.mark.parametrize("data", [b"", b'{"checkpoint_id": "bad"', b"\xff\xfe\xfd", b"[]", b"{}"])
def test_a_file_that_cannot_be_read_is_named_before_anything_is_written(data, folder, store):
    write(folder, checkpoint())
    (folder / "bad.json").write_bytes(data)
    with pytest.raises(casstore.InvalidInput, match=r"bad\.json"):
        import_folder(store, folder)
    assert list(store.runs()) == []


def test_the_contract_applies_to_an_import(folder, path):
    write(folder, checkpoint(state={"token": "t"}))
    refusal = pytest.raises(casstore.ContractViolation, match=r"c1\.json.*'token'")
    with casstore.open(path, contract=casstore.Contract(allow=["plan"])) as store, refusal:
        import_folder(store, folder)


def test_a_missing_or_empty_folder_is_an_error(folder, store):
    with pytest.raises(casstore.NotFound):
        import_folder(store, folder)
    folder.mkdir()
    with pytest.raises(casstore.InvalidInput, match="no checkpoint files"):
        import_folder(store, folder)
