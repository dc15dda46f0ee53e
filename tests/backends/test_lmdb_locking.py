"""The directory's lock, also when a signal's handler raises, saves or closes under it."""

import itertools
import sys
from contextlib import closing

import lmdb
import pytest

import casstore
from casstore.backends import Change, Row
from casstore.backends._lmdb import LmdbBackend, mapping
from tests.support.locks import is_free
from tests.support.signals import may_handle_signal

ROW = Row(1, b"summary", (), b"data")
_numbers = itertools.count()


@pytest.fixture
def backend(path):
    with closing(LmdbBackend(path)) as opened:
        opened.commit([Change(b"run", None, b"head", [ROW])], {})
        yield opened


def signalled(work, backend, point, handler):
    """Runs `handler` at a point where Python looks for signals. False if there are too few."""
    points = itertools.count()

    def profile(frame, event, function):
        is_ours = frame.f_globals["__name__"].startswith(("casstore.backends", "contextlib"))
        if is_ours and may_handle_signal(event, function) and next(points) == point:
            handler()

    sys.setprofile(profile)
    try:
        work(backend)
    finally:
        sys.setprofile(None)
    return next(points) > point


def read(backend):
    assert backend.read(b"run", 1, 1) == (b"head", [ROW])


def commit(backend):
    key = b"new %d" % next(_numbers)
    backend.commit([Change(key, None, b"head")], {})
    return key


def remap(backend):
    backend._directory.file.close()
    read(backend)


def sweep(backend):
    backend.sweep(lambda _, data: data)


@pytest.mark.parametrize(("work", "stride"), [(read, 1), (commit, 1), (sweep, 13)])
def test_a_handlers_commit_is_locked_and_kept_or_else_refused(
    backend, path, monkeypatch, work, stride
):
    acknowledged, unlocked, transact = [], [], mapping.MappedFile.transact

    def checked(file, work, *, write=False):
        if write and file.path.name == "data.mdb" and is_free(path):
            unlocked.append(point)
        return transact(file, work, write=write)

    def handler():
        try:
            acknowledged.append(commit(backend))
        except casstore.StorageError as error:
            assert "signal handler" in str(error)

    monkeypatch.setattr(mapping.MappedFile, "transact", checked)
    for point in itertools.count(step=stride):
        acknowledged.clear()
        handled = signalled(work, backend, point, handler)
        assert not unlocked
        backend.commit([Change(key, b"head", None) for key in acknowledged], {})
        if not handled:
            break
    assert point > 10 and backend.check() == []


@pytest.mark.parametrize("work", [read, commit, remap])
def test_an_interrupt_leaves_the_store_unlocked_and_usable(backend, path, work):
    def handler():
        raise KeyboardInterrupt

    for point in itertools.count():
        try:
            if not signalled(work, backend, point, handler):
                break
        except KeyboardInterrupt:  # whose traceback keeps every frame's objects alive
            assert is_free(path)
            commit(backend)
    assert point > 10


def test_a_handler_that_closes_the_store_and_exits(backend, path):
    backend.close()

    def handler():
        opened.close()
        sys.exit()

    for point in itertools.count():
        opened = LmdbBackend(path)
        try:
            if not signalled(commit, opened, point, handler):
                break
        except SystemExit:
            assert is_free(path)
            lmdb.open(str(path / "data.mdb"), subdir=False, lock=False).close()  # it is not open
    opened.close()
    assert point > 10
