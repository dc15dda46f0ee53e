"""gc replaces the real data file, keeps its access, and leaves nothing in another user's way."""

import fcntl
import os
import random
import shutil
import stat
import struct
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import casstore
from casstore import _lock_holders
from casstore.backends._lmdb import LmdbBackend
from tests.log.processes import in_child
from tests.support.crashing import die, killed

OWNER, MEMBER, TEAM, OTHER_GROUP = 61001, 61002, 61010, 61011
ERASED = random.Random(0).randbytes(50_000)

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:  # no other user can enter pytest's own
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture
def path(folder):
    with casstore.open(folder / "store") as store:
        for n in range(3):
            store.run("r").save({"n": n, "data": random.Random(1).randbytes(50_000)})
        store.run("gone").save({"data": ERASED})
        store.delete("gone")
        with store.record("job"):  # other users may be unable to read these modules
            store.gc(dry_run=True)
        store.verify()
    return folder / "store"


def give(path, group=TEAM, mode=0o660):
    for each, bits in ((path, mode | (mode & 0o444) >> 2), (path / "data.mdb", mode)):
        os.chown(each, OWNER, group)
        each.chmod(bits)


def become(user, groups=(TEAM,)):
    os.umask(0o077)
    os.setgroups(groups)
    os.setgid(user)
    os.setuid(user)


def as_user(user, path, work, groups=(TEAM,)):
    def child():
        become(user, groups)
        with casstore.open(path) as store:
            work(store)

    in_child(child)


def access(file):
    status = file.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def record_and_collect(store):
    with store.record("job") as job:
        job.save({})
    store.gc()
    assert store.run("r").restore()["n"] == 2 and store.verify().ok


def sweep_and_die(path):
    with closing(LmdbBackend(path)) as backend:
        backend.sweep(lambda *_: die())


@needs_root
@pytest.mark.parametrize("mode", [0o600, 0o660])
def test_the_owner_goes_on_after_roots_gc_and_recording_are_killed(path, monkeypatch, mode):
    def as_root():
        os.umask(0o077)
        with casstore.open(path).record("job"):
            sweep_and_die(path)

    give(path, mode=mode)
    killed(as_root)
    assert len(os.listdir(path)) == 4
    monkeypatch.setattr(_lock_holders, "_pids", lambda _: [])  # as in a container
    as_user(OWNER, path, record_and_collect)
    assert os.listdir(path) == ["data.mdb"]
    assert access(path / "data.mdb") == (OWNER, TEAM, mode)


@needs_root
def test_a_lock_file_that_only_root_can_open_is_removed_unless_it_is_held(path):
    def is_refused(store):
        with pytest.raises(casstore.StorageError, match=r"\.lock' is another user's"):
            store.gc()

    give(path)
    killed(sweep_and_die, path)
    [lock] = path.glob("*.lock")
    lock.chmod(0o600)  # as the first release makes it
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        as_user(OWNER, path, is_refused)
        if not _lock_holders.is_surely_free(path, locked_by_us=lock):
            pytest.skip("this system does not list every lock")
    as_user(OWNER, path, record_and_collect)
    assert os.listdir(path) == ["data.mdb"]


@needs_root
def test_members_are_excluded_from_each_others_runs_and_resume_them(path):
    def record_and_die():
        become(MEMBER)
        with casstore.open(path).record("job"):
            die()

    def is_excluded(store):
        with pytest.raises(casstore.RunLocked), store.record("job"):
            pass

    give(path)
    with casstore.open(path) as store, store.record("job"):
        as_user(MEMBER, path, is_excluded)
    killed(record_and_die)
    as_user(OWNER, path, record_and_collect)


@needs_root
@pytest.mark.parametrize(("user", "groups"), [(MEMBER, [TEAM]), (OWNER, [OTHER_GROUP])])
def test_a_gc_that_cannot_keep_owner_and_group_changes_nothing(path, user, groups):
    def is_refused(store):
        assert store.gc(keep_last=1, dry_run=True).dropped_steps == {"r": [0, 1]}
        with pytest.raises(casstore.StorageError, match=f"owner and group .{OWNER}:{TEAM}"):
            store.gc(keep_last=1)

    give(path)
    before = (path / "data.mdb").read_bytes()
    as_user(user, path, is_refused, groups)
    assert (path / "data.mdb").read_bytes() == before and os.listdir(path) == ["data.mdb"]
    assert access(path / "data.mdb") == (OWNER, TEAM, 0o660)


@needs_root
@pytest.mark.parametrize("user", [0, OWNER])
def test_gc_keeps_owner_group_and_mode(path, user):
    give(path, mode=0o664)
    as_user(user, path, record_and_collect)
    assert access(path / "data.mdb") == (OWNER, TEAM, 0o664)


@needs_root
def test_a_group_that_has_no_access_does_not_stop_the_owners_gc(path):
    give(path, group=0, mode=0o600)
    as_user(OWNER, path, record_and_collect)
    assert access(path / "data.mdb") == (OWNER, OWNER, 0o600)


def test_gc_keeps_an_access_control_list(path):
    entries = [(0x01, 6, -1), (0x02, 6, os.geteuid()), (0x04, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path / "data.mdb", "system.posix_acl_access", acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no access control lists")
    with casstore.open(path) as store:
        store.gc()
    assert os.getxattr(path / "data.mdb", "system.posix_acl_access") == acl


@pytest.fixture(params=["the same file system", "another"])
def target(request, path, folder):
    """The real data file, in a directory of its own."""
    parent = Path("/dev/shm") if request.param == "another" else folder
    if parent != folder and (not parent.is_dir() or parent.stat().st_dev == folder.stat().st_dev):
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir=parent) as name:
        os.chmod(name, 0o755)
        target = Path(shutil.move(path / "data.mdb", Path(name, "big.mdb")))
        (path / "data.mdb").symlink_to(os.path.relpath(target, path))
        yield target


def test_gc_replaces_the_file_that_a_link_leads_to(path, target):
    assert ERASED[100:132] in target.read_bytes()
    (path / "data.new").write_bytes(ERASED)
    killed(sweep_and_die, path)
    with casstore.open(path) as idle:
        in_child(lambda: record_and_collect(casstore.open(path)))
        assert idle.run("r").save({}).step == 3
    assert (path / "data.mdb").is_symlink() and (path / "data.mdb").samefile(target)
    assert os.listdir(path) == ["data.mdb"] and os.listdir(target.parent) == [target.name]
    assert ERASED[100:132] not in target.read_bytes()


@needs_root
def test_a_gc_that_may_not_write_beside_the_real_file_changes_nothing(path, target):
    def is_refused(store):
        with pytest.raises(casstore.StorageError, match=target.parent.name):
            store.gc(keep_last=1)
        assert store.run("r").restore(0)["n"] == 0

    give(path)
    as_user(OWNER, path, is_refused)


def test_a_link_that_leads_nowhere_is_named_and_left(path, target):
    target.unlink()
    with pytest.raises(casstore.StorageError, match=r"big\.mdb', which is missing"):
        casstore.open(path)
    assert (path / "data.mdb").is_symlink() and not target.exists()
