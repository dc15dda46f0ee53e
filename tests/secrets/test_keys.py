import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import casstore
from casstore import Keyring, Secret
from tests.support.crashing import in_child

from .stored import KEY, OTHER_KEY


@pytest.fixture
def ring(tmp_path):
    return Keyring.create(tmp_path / "keys" / "ring")


def test_a_key_file_is_private_and_never_overwritten(ring):
    ring.rotate()
    assert ring.path.stat().st_mode & 0o777 == 0o600
    assert os.listdir(ring.path.parent) == ["ring"]
    with pytest.raises(casstore.AlreadyExists):
        Keyring.create(ring.path)
    assert len(set(ring.data_keys())) == 2


def test_new_writes_use_the_newest_key_and_old_steps_stay_readable(path, ring):
    with casstore.open(path, key=ring) as store:
        run = store.run("r")
        run.save({"x": Secret(1)})
        Keyring(ring.path).rotate()  # as another process would
        run.save({"x": Secret(1)})
        assert run.restore(0) == run.restore(1) == {"x": Secret(1)}
    for step, key in enumerate(reversed(ring.data_keys())):
        with casstore.open(path, key=key) as store:
            assert store.run("r").restore(step) == {"x": Secret(1)}
            with pytest.raises(casstore.MissingKey):
                store.run("r").restore(1 - step)


def test_rotations_at_once_lose_no_key(ring):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: Keyring(ring.path).rotate(), range(12)))
    assert len(set(ring.data_keys())) == 13


def test_a_missing_key_file_is_an_error_and_is_not_made_anew(path, ring):
    with casstore.open(path, key=ring) as store:
        ring.path.unlink()
        for use in (lambda: Keyring(ring.path), lambda: store.run("r").save({"x": Secret(1)})):
            with pytest.raises(casstore.MissingKey, match="key file"):
                use()
    with pytest.raises(casstore.Error):
        ring.rotate()
    assert not ring.path.exists()


@pytest.mark.parametrize(
    "content", [b"", KEY, b"[]", b'{"keys": []}', b'{"keys": [{"key": "AAAA", "created": ""}]}']
)
def test_a_file_that_is_not_a_keyring_is_refused(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(casstore.InvalidInput, match="not a key file"):
        Keyring(tmp_path / "file")


def test_keys_do_not_live_in_the_store(ring):
    with pytest.raises(casstore.InvalidInput, match="inside the store"):
        casstore.open(ring.path.parent, key=ring)


@pytest.mark.parametrize("key", [b"", b"short", "p" * 32, KEY + b"x", 32])
def test_a_key_is_32_bytes(path, key):
    with pytest.raises(casstore.InvalidInput, match="32"):
        casstore.open(path, key=key)


class Service:
    def __init__(self, answer):
        self.answer = answer

    def data_keys(self):
        return self.answer()


def test_keys_can_come_from_a_provider(path):
    service = Service(lambda: [bytearray(KEY)])
    with casstore.open(path, key=service) as store:
        store.run("r").save({"x": Secret(1)})
        service.answer = lambda: (OTHER_KEY, KEY)
        assert store.run("r").restore() == {"x": Secret(1)}
        service.answer = lambda: [OTHER_KEY]
        with pytest.raises(casstore.MissingKey):
            store.run("r").restore()


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (list, casstore.MissingKey),
        (lambda: {}["unreachable"], casstore.MissingKey),
        (lambda: [b"short"], casstore.InvalidInput),
    ],
)
def test_a_failing_provider_is_not_taken_for_damage(path, answer, error):
    service = Service(lambda: [KEY])
    with casstore.open(path, key=service) as store:
        store.run("r").save({"x": Secret(1)})
        service.answer = answer
        for use in (store.run("r").restore, lambda: store.run("r").save({"x": Secret(2)})):
            with pytest.raises(error):
                use()


def test_a_tilde_is_the_home_directory_as_it_is_for_a_store(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert Keyring.create("~/ring").path == Keyring("~/ring").path == tmp_path / "home" / "ring"


def test_a_key_file_behind_a_link_follows_the_link(ring, tmp_path):
    """As a mounted secret is updated: the link moves to a new file, and the old one goes."""
    link, newer = tmp_path / "link", Keyring.create(tmp_path / "newer")
    link.symlink_to(ring.path)
    mounted = Keyring(link)
    link.unlink()
    link.symlink_to(newer.path)
    ring.path.unlink()
    assert mounted.data_keys() == newer.data_keys()
    mounted.rotate()
    assert link.is_symlink()
    assert len(newer.data_keys()) == 2


def test_rotating_locks_no_reader_out(ring):
    if os.geteuid() == 0:
        os.chown(ring.path, 1234, 1234)
    ring.path.chmod(0o640)
    before = ring.path.stat()
    ring.rotate()
    after = ring.path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (0o100640, before.st_uid, before.st_gid)


@pytest.mark.parametrize("path", [KEY, None, "a\0b", "~no such user/ring"])
def test_a_keyring_takes_a_path(path):
    for use in (Keyring, Keyring.create):
        with pytest.raises(casstore.InvalidInput, match="path"):
            use(path)


OWNER, MEMBER, GROUP = 1234, 1235, 4321


@pytest.fixture
def shared_ring():
    if os.geteuid() != 0:
        pytest.skip("acting as other users needs root")
    with tempfile.TemporaryDirectory() as name:  # no other user can enter pytest's own
        os.chmod(name, 0o777)
        ring = Keyring.create(Path(name, "ring"))
        os.chown(ring.path, OWNER, GROUP)
        yield ring


def rotate_as(user, groups, path):
    os.setgroups(groups)
    os.setgid(user)
    os.setuid(user)
    Keyring(path).rotate()


@pytest.mark.parametrize(("user", "groups"), [(MEMBER, [GROUP]), (OWNER, [])])
def test_a_rotation_that_would_lock_someone_out_is_refused(shared_ring, user, groups):
    path = shared_ring.path
    path.chmod(0o660)
    before = path.read_bytes()
    with pytest.raises(casstore.StorageError, match="would lose its owner or group"):
        in_child(rotate_as, user, groups, path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (before, ["ring"])


@pytest.mark.parametrize(("mode", "groups"), [(0o660, [GROUP]), (0o600, []), (0o400, [])])
def test_the_owner_can_rotate(shared_ring, mode, groups):
    shared_ring.path.chmod(mode)
    in_child(rotate_as, OWNER, groups, shared_ring.path)
    after = shared_ring.path.stat()
    assert (after.st_uid, after.st_mode & 0o777, len(shared_ring.data_keys())) == (OWNER, mode, 2)
    assert after.st_gid == GROUP or not groups
