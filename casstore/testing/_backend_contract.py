"""The tests that every backend must pass. See docs/internals/backends.md."""

import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from random import Random

import pytest
from blake3 import blake3

from .._errors import StorageError
from ..backends import Backend, Change, Conflict, Row

Opener = Callable[[], Backend]

_END = (1 << 63) - 1
_PATIENCE_SECONDS = 120  # only ever used up by a test that fails
_GLANCE_SECONDS = 0.2  # time for a call to finish, if it wrongly does not wait


def _id(number: int) -> bytes:
    return blake3(number.to_bytes(8)).digest()


def _chunks(*numbers: int) -> dict[bytes, bytes]:
    return {_id(number): b"chunk %d" % number for number in numbers}


def _row(position: int, *chunks: int, opens: bool = True) -> Row:
    summary = b"summary %d" % position if opens else None
    return Row(position, summary, tuple(map(_id, chunks)), b"row %d" % position)


# Three segments, which open at 10, 20 and 30.
_ROWS = [_row(position, opens=position % 10 == 0) for position in (10, 11, 12, 20, 30, 31)]


def _create(
    backend: Backend, key: bytes, *rows: Row, chunks: Mapping[bytes, bytes] | None = None
) -> None:
    backend.commit([Change(key, None, b"1", rows)], chunks or {})


def _whole(backend: Backend, key: bytes) -> tuple[bytes | None, list[Row]]:
    return backend.read(key, 0, 1_000_000)


def _keep(_: bytes, data: bytes) -> bytes:
    return data


def _once(action: Callable[[], object]) -> Callable[[bytes, bytes], bytes]:
    """A `tighten` that acts in the middle of a sweep, from another thread."""
    pending = [action]

    def tighten(_: bytes, data: bytes) -> bytes:
        if pending:
            _start(pending.pop()).result(_PATIENCE_SECONDS)
        return data

    return tighten


def _start(action: Callable[[], object]) -> Future[object]:
    executor = ThreadPoolExecutor(1)
    future = executor.submit(action)
    executor.shutdown(wait=False)
    return future


def _fork(action: Callable[[], object]) -> int:
    """Run `action` in a child process, and return the child's wait status."""
    if (pid := os.fork()) == 0:
        try:
            action()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitpid(pid, 0)[1]


def _increment(backend: Backend, key: bytes) -> None:
    head, _ = backend.read(key, None, 0)
    count = int(head or 0) + 1
    backend.commit([Change(key, head, b"%d" % count, [_row(count)])], {})


class _Many:
    """Changes that can be iterated again, but are no sequence."""

    def __init__(self, count: int, last: Callable[[], Change]) -> None:
        self._count = count
        self._last = last

    def __iter__(self) -> Iterator[Change]:
        for number in range(self._count):
            yield Change(b"m%06d" % number, None, b"1", [_row(1, 1)])
        yield self._last()


class BackendContract:
    """Subclass it under a name that starts with `Test`, and override the `opener` fixture."""

    @pytest.fixture
    def opener(self) -> Opener:
        """Opens another handle on one location, which is fresh for each test."""
        raise NotImplementedError("a subclass of BackendContract must define the opener fixture")

    @pytest.fixture
    def backend(self, opener: Opener) -> Iterator[Backend]:
        opened = opener()
        yield opened
        opened.close()

    @pytest.fixture
    def other(self, opener: Opener, backend: Backend) -> Iterator[Backend]:
        opened = opener()
        yield opened
        opened.close()

    # Reading.

    def test_a_new_store_is_empty(self, backend: Backend) -> None:
        assert isinstance(backend, Backend)
        assert backend.heads(b"", b"", 10) == []
        assert backend.read(b"a", None, 1) == (None, [])
        assert backend.outline(b"a") == (None, [])
        assert backend.chunks([_id(1)]) == backend.chunks([]) == {}
        assert backend.usage().chunks == backend.sweep(_keep) == 0
        assert backend.check() == []

    def test_heads_are_listed_in_byte_order(self, backend: Backend) -> None:
        keys = [b"B", b"a", b"a\0", b"a%", b"ab", b"a\xff", b"a" + b"\xff" * 299, b"b", b"\xff"]
        backend.commit([Change(key, None, b"head " + key) for key in reversed(keys)], {})

        def listed(prefix: bytes, after: bytes, limit: int = 100) -> list[bytes]:
            return [key for key, _ in backend.heads(prefix, after, limit)]

        assert backend.heads(b"", b"", 100) == [(key, b"head " + key) for key in keys]
        assert listed(b"a", b"") == listed(b"a", b"B") == keys[1:7]
        assert listed(b"a", b"a", 2) == keys[2:4]
        assert listed(b"a", b"aa") == keys[4:7]
        assert listed(b"a%", b"") == [b"a%"]
        assert listed(b"\xff", b"") == [b"\xff"]
        assert listed(b"a", b"b") == listed(b"c", b"") == []

    def test_read_returns_whole_segments(self, backend: Backend) -> None:
        for key in (b"a", b"b", b"c"):  # the neighbours' rows must stay out
            _create(backend, key, *_ROWS)
        for position, segments, expected in [
            (10, 0, []),
            (0, 1, _ROWS[:3]),
            (9, 2, _ROWS[:4]),
            (10, 1, _ROWS[:3]),
            (19, 1, _ROWS[:3]),
            (20, 1, _ROWS[3:4]),
            (11, 2, _ROWS[:4]),
            (25, 9, _ROWS[3:]),
            (_END, 1, _ROWS[4:]),
        ]:
            assert backend.read(b"b", position, segments) == (b"1", expected), (position, segments)

    def test_read_without_a_position_uses_the_bookmark(self, backend: Backend) -> None:
        backend.commit([Change(b"a", None, b"1", _ROWS, bookmark=21)], {})
        assert backend.read(b"a", None, 1) == (b"1", _ROWS[3:4])
        assert backend.read(b"a", 0, 1) == (b"1", _ROWS[:3])
        backend.commit([Change(b"a", b"1", b"2", bookmark=31)], {})
        assert backend.read(b"a", None, 1) == (b"2", _ROWS[4:])
        backend.commit([Change(b"a", b"2", b"3")], {})
        assert backend.read(b"a", None, 1) == (b"3", _ROWS[:3])

    def test_outline_lists_the_segments(self, backend: Backend) -> None:
        _create(backend, b"a", *_ROWS)
        _create(backend, b"b")
        assert backend.outline(b"a") == (b"1", [(n, b"summary %d" % n) for n in (10, 20, 30)])
        assert backend.outline(b"b") == (b"1", [])
        assert _whole(backend, b"b") == (b"1", [])

    def test_bytes_come_back_exactly(self, backend: Backend) -> None:
        noise = Random(0).randbytes(3 << 20)
        key, head = noise[:300], noise[:20_000]
        chunks = {**_chunks(*range(300)), _id(0): noise[: 1 << 20], _id(1): b""}
        rows = [
            Row(1, b"", (), b""),
            Row(1 << 32, None, (_id(2), _id(1), _id(2)), noise),
            Row(_END - 1, noise[:50_000], tuple(chunks), b"\0"),
        ]
        backend.commit([Change(key, None, head, rows)], chunks)
        assert _whole(backend, key) == (head, rows)
        assert backend.read(key, _END, 1) == (head, rows[2:])
        assert backend.chunks([*chunks, _id(0), _id(999)]) == chunks

    def test_reads_are_of_one_moment(self, backend: Backend, other: Backend) -> None:
        def replace_rows() -> None:
            for count in range(2, 100):
                change = Change(b"a", b"%d" % (count - 1), b"%d" % count, [_row(count)], cut=0)
                other.commit([change], {})

        _create(backend, b"a", _row(1))
        writing = _start(replace_rows)
        while not writing.done():
            head, rows = _whole(backend, b"a")
            assert rows == [_row(int(head or 0))]
            head, outline = backend.outline(b"a")
            assert [position for position, _ in outline] == [int(head or 0)]
        writing.result()

    # Committing.

    def test_commits_outlast_their_handle(self, opener: Opener) -> None:
        first = opener()
        _create(first, b"a", _row(1, 1), chunks=_chunks(1))
        first.close()
        second = opener()
        assert _whole(second, b"a") == (b"1", [_row(1, 1)])
        assert second.chunks([_id(1)]) == _chunks(1)
        second.close()

    def test_a_commit_outlasts_its_process(self, backend: Backend) -> None:
        def commit_and_die() -> None:
            _create(backend, b"a", _row(1))
            os.kill(os.getpid(), signal.SIGKILL)

        assert _fork(commit_and_die) == signal.SIGKILL
        assert _whole(backend, b"a") == (b"1", [_row(1)])

    def test_cut_removes_rows_before_new_ones_are_added(self, backend: Backend) -> None:
        _create(backend, b"a", *_ROWS)
        _create(backend, b"b", *_ROWS)
        new = [_row(20, opens=False), _row(25)]
        backend.commit([Change(b"a", b"1", b"2", new, cut=12)], {})
        assert _whole(backend, b"a") == (b"2", _ROWS[:2] + new)
        assert [position for position, _ in backend.outline(b"a")[1]] == [10, 25]
        backend.commit([Change(b"a", b"2", b"3", cut=0)], {})
        assert _whole(backend, b"a") == (b"3", [])
        assert backend.outline(b"a") == (b"3", [])
        assert _whole(backend, b"b") == (b"1", _ROWS)

    def test_appends_cuts_and_sweeps_agree_with_a_list(self, backend: Backend) -> None:
        random = Random(0)
        rows: list[Row] = []
        _create(backend, b"a")
        for turn in range(1, 200):
            cut = random.randrange(len(rows) + 2) if random.random() < 0.2 else None
            rows = [row for row in rows if cut is None or row.position < cut]
            kept = len(rows)
            for _ in range(random.randrange(5)):
                named = [1] if random.random() < 0.2 else []
                row = _row(len(rows) + 1, *named, opens=not rows or random.random() < 0.2)
                rows.append(row._replace(data=random.randbytes(random.choice([0, 50, 9000]))))
            change = Change(b"a", b"%d" % turn, b"%d" % (turn + 1), rows[kept:], cut)
            backend.commit([change], _chunks(1))
            if cut is not None and turn % 3 == 0:
                backend.sweep(_keep)
            assert _whole(backend, b"a") == (change.head, rows)

    def test_deleting_a_run_removes_its_rows(self, backend: Backend) -> None:
        _create(backend, b"a", *_ROWS)
        backend.commit([Change(b"a", b"1", None), Change(b"absent", None, None)], {})
        assert _whole(backend, b"a") == (None, [])
        assert backend.heads(b"", b"", 10) == []
        _create(backend, b"a", _row(40))
        assert _whole(backend, b"a") == (b"1", [_row(40)])
        assert backend.check() == []

    @pytest.mark.parametrize(
        "wrong",
        [
            pytest.param(Change(b"z", b"0", b"2"), id="another head"),
            pytest.param(Change(b"z", None, b"2"), id="exists"),
            pytest.param(Change(b"y", b"1", b"2"), id="does not exist"),
            pytest.param(Change(b"z", b"0", None), id="deletes another head"),
            pytest.param(Change(b"z", None, None), id="is not absent"),
            pytest.param(Change(b"z", b"1", b"2", [_row(1, 1, 2, 3)]), id="missing chunk"),
        ],
    )
    def test_a_conflict_changes_nothing(self, backend: Backend, wrong: Change) -> None:
        for key in (b"a", b"b", b"z"):
            _create(backend, key, *(_ROWS if key != b"z" else ()), chunks=_chunks(1))
        changes = [
            Change(b"a", b"1", b"2", [_row(20, 2)], cut=20),
            Change(b"b", b"1", None),
            Change(b"c", None, b"1"),
        ]
        with pytest.raises(Conflict):
            backend.commit([*changes, wrong], {_id(1): b"changed", **_chunks(2)})
        assert backend.heads(b"", b"", 10) == [(b"a", b"1"), (b"b", b"1"), (b"z", b"1")]
        assert _whole(backend, b"a") == _whole(backend, b"b") == (b"1", _ROWS)
        assert backend.chunks([_id(1), _id(2)]) == _chunks(1)
        backend.commit(changes, _chunks(2))

    def test_chunks_can_be_sent_ahead(self, backend: Backend) -> None:
        backend.commit((), {})
        backend.commit((), _chunks(1))
        _create(backend, b"a", _row(1, 1, 2), chunks=_chunks(2))
        assert backend.chunks([_id(1), _id(2)]) == _chunks(1, 2)

    def test_a_given_chunk_heals_a_stored_one(self, backend: Backend) -> None:
        _create(backend, b"a", _row(1, 1), chunks={_id(1): b"chunk X"})
        backend.commit((), _chunks(1))
        assert backend.chunks([_id(1)]) == _chunks(1)
        assert backend.usage().chunks == 1

    def test_a_commit_of_many_runs_is_all_or_nothing(self, backend: Backend) -> None:
        count = 5000

        def fail() -> Change:
            raise ZeroDivisionError

        with pytest.raises(Conflict):
            backend.commit(_Many(count, lambda: Change(b"z", b"1", b"2")), _chunks(1))
        with pytest.raises(ZeroDivisionError):
            backend.commit(_Many(count, fail), _chunks(1))
        assert backend.heads(b"", b"", 1) == []
        assert backend.chunks([_id(1)]) == {}
        backend.commit(_Many(count, lambda: Change(b"z", None, b"1")), _chunks(1))
        assert len(backend.heads(b"", b"", 2 * count)) == count + 1
        assert _whole(backend, b"m%06d" % (count - 1)) == (b"1", [_row(1, 1)])

    def test_a_commit_of_many_bytes(self, backend: Backend) -> None:
        data = Random(0).randbytes(1 << 20)
        chunks = {_id(number): data[number:] for number in range(20)}
        rows = [_row(20 + number, number)._replace(data=data[number:]) for number in range(20)]
        _create(backend, b"a", *_ROWS)
        backend.commit([Change(b"a", b"1", b"2", rows, cut=20)], chunks)
        assert _whole(backend, b"a") == (b"2", _ROWS[:3] + rows)
        assert backend.chunks(list(chunks)) == chunks

    def test_racing_writers_lose_no_commit(self, backend: Backend, other: Backend) -> None:
        def count_up(handle: Backend) -> int:
            won = 0
            while won < 15:
                with suppress(Conflict):
                    _increment(handle, b"a")
                    won += 1
            return won

        with ThreadPoolExecutor(4) as executor:
            total = sum(executor.map(count_up, [backend, other] * 2))
        assert _whole(backend, b"a") == (b"%d" % total, [_row(n + 1) for n in range(total)])

    def test_the_order_of_runs_and_chunks_is_free(self, backend: Backend, other: Backend) -> None:
        def write(handle: Backend, step: int) -> None:
            for turn in range(20):
                keys = [b"%d-%d" % (turn, number) for number in range(10)][::step]
                chunks = _chunks(*range(turn * 50, turn * 50 + 50)[::step])
                handle.commit((), chunks)
                with suppress(Conflict):
                    handle.commit([Change(key, None, b"%d" % step) for key in keys], chunks)

        with ThreadPoolExecutor(2) as executor:
            list(executor.map(write, [backend, other], [1, -1]))
        for turn in range(20):
            heads = [head for _, head in backend.heads(b"%d-" % turn, b"", 99)]
            assert heads in ([b"1"] * 10, [b"-1"] * 10)

    # Excluding.

    @pytest.mark.parametrize("handle", ["backend", "other"])
    @pytest.mark.parametrize("exists", [True, False])
    def test_exclusive_makes_commits_wait(
        self, backend: Backend, request: pytest.FixtureRequest, handle: str, exists: bool
    ) -> None:
        rival: Backend = request.getfixturevalue(handle)
        if exists:
            _create(backend, b"a")
        before = b"1" if exists else None
        with backend.exclusive(b"a"):
            waiting = _start(lambda: rival.commit([Change(b"a", before, b"rival")], {}))
            assert not wait([waiting], _GLANCE_SECONDS).done
            backend.commit([Change(b"a", before, b"mine", [_row(1, 1)])], _chunks(1))
            assert _whole(backend, b"a") == (b"mine", [_row(1, 1)])
            assert backend.chunks([_id(1)]) == _chunks(1)
        assert isinstance(waiting.exception(_PATIENCE_SECONDS), Conflict)
        assert _whole(rival, b"a") == (b"mine", [_row(1, 1)])

    def test_exclusive_makes_sweeps_wait(self, backend: Backend, other: Backend) -> None:
        backend.commit((), _chunks(1))
        with backend.exclusive(b"a"):
            sweeping = _start(lambda: other.sweep(_keep))
            assert not wait([sweeping], _GLANCE_SECONDS).done
            backend.commit((), _chunks(2))
            _create(backend, b"a", _row(1, 1, 2))
        assert sweeping.result(_PATIENCE_SECONDS) == 0
        assert other.chunks([_id(1), _id(2)]) == _chunks(1, 2)

    def test_an_exclusive_writer_never_loses(self, backend: Backend, other: Backend) -> None:
        def count_up(handle: Backend) -> None:
            for _ in range(10):
                with handle.exclusive(b"a"):
                    _increment(handle, b"a")

        with ThreadPoolExecutor(4) as executor:
            list(executor.map(count_up, [backend, other] * 2))
        assert backend.read(b"a", None, 0)[0] == b"40"

    def test_failures_under_exclusive_undo_no_other_commit(
        self, backend: Backend, other: Backend
    ) -> None:
        with pytest.raises(ZeroDivisionError), backend.exclusive(b"a"):
            _create(backend, b"a")
            with pytest.raises(Conflict):
                backend.commit([Change(b"a", b"1", b"2"), Change(b"b", b"1", b"2")], {})
            with backend.exclusive(b"a"):
                _create(backend, b"c")
            raise ZeroDivisionError
        assert other.heads(b"", b"", 10) == [(b"a", b"1"), (b"c", b"1")]
        _start(lambda: _increment(other, b"a")).result(_PATIENCE_SECONDS)

    # Holding.

    def test_a_run_has_one_holder(self, backend: Backend, other: Backend) -> None:
        assert not other.held(b"a")
        release, release_b = backend.hold(b"a"), other.hold(b"b")
        assert release and release_b
        assert backend.held(b"a") and other.held(b"a")
        assert backend.hold(b"a") is None and other.hold(b"a") is None
        _create(other, b"a")  # the lock stops no commit: fencing is the caller's job
        other.sweep(_keep)
        assert other.held(b"a")
        release()
        assert not other.held(b"a") and backend.held(b"b")
        again = other.hold(b"a")
        assert again
        again()
        release_b()

    def test_one_of_racing_holders_wins(self, backend: Backend, other: Backend) -> None:
        together = threading.Barrier(6)

        def hold(handle: Backend) -> Callable[[], None] | None:
            together.wait()
            return handle.hold(b"a")

        with ThreadPoolExecutor(6) as executor:
            [release] = filter(None, list(executor.map(hold, [backend, other] * 3)))
        release()

    def test_the_lock_of_a_dead_process_comes_free(self, backend: Backend) -> None:
        def hold_and_die() -> None:
            release = backend.hold(b"a")
            assert release
            os.kill(os.getpid(), signal.SIGKILL)

        assert _fork(hold_and_die) == signal.SIGKILL
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while backend.held(b"a") and time.monotonic() < deadline:
            time.sleep(0.02)
        release = backend.hold(b"a")
        assert release
        release()

    # Sweeping.

    def test_sweep_erases_what_no_row_names(self, backend: Backend) -> None:
        _create(backend, b"a", _row(1, 1), _row(2, 2, 3, opens=False), chunks=_chunks(*range(300)))
        _create(backend, b"b", _row(1, 3, 4))
        _create(backend, b"c", _row(1, 1), _row(2, 5))
        backend.commit([Change(b"b", b"1", None), Change(b"c", b"1", b"2", cut=2)], {})
        before = backend.usage()
        assert backend.sweep(_keep) == 297
        assert backend.chunks([_id(number) for number in range(300)]) == _chunks(1, 2, 3)
        assert _whole(backend, b"c") == (b"2", [_row(1, 1)])
        assert backend.usage().stored_bytes < before.stored_bytes
        assert backend.sweep(_keep) == 0
        assert backend.check() == []
        with pytest.raises(Conflict):
            _create(backend, b"d", _row(1, 4))

    def test_sweep_tightens_what_stays(self, backend: Backend, other: Backend) -> None:
        backend.commit(
            [Change(b"a", None, b"1", [*_ROWS, _row(40, 1, 2)], None, 20)], _chunks(1, 2)
        )
        backend.sweep(lambda address, data: address[:2] + data)
        tight = {address: address[:2] + data for address, data in _chunks(1, 2).items()}
        assert other.chunks(list(tight)) == tight
        assert other.read(b"a", None, 1) == (b"1", _ROWS[3:4])

    def test_a_failed_sweep_loses_nothing(self, backend: Backend) -> None:
        _create(backend, b"a", _row(1, 1), chunks=_chunks(1, 2))
        with pytest.raises(ZeroDivisionError):
            backend.sweep(_once(lambda: 1 / 0))
        assert backend.chunks([_id(1)]) == _chunks(1)
        backend.sweep(_keep)
        assert backend.chunks([_id(1), _id(2)]) == _chunks(1)

    def test_sweep_keeps_what_is_committed_meanwhile(
        self, backend: Backend, other: Backend
    ) -> None:
        for key in (b"appended", b"cut", b"deleted", b"replaced"):
            _create(backend, key, _row(1, 1), _row(2, 2), chunks=_chunks(*range(1, 7)))

        def commit() -> None:
            # A sweep may have taken the unnamed chunks by now. Then the writer sends them again.
            changes = [
                Change(b"appended", b"1", b"2", [_row(3, 3)]),
                Change(b"cut", b"1", b"2", [_row(2, 4)], cut=2),
                Change(b"deleted", b"1", None),
                Change(b"replaced", b"1", None),
            ]
            try:
                other.commit(changes, {})
            except Conflict:
                other.commit(changes, _chunks(3, 4))
            _create(other, b"new", _row(1, 5, 7), chunks=_chunks(5, 7))
            _create(other, b"replaced", _row(9, 8), chunks=_chunks(8))

        backend.sweep(_once(commit))
        for handle in (backend, other):
            assert _whole(handle, b"appended") == (b"2", [_row(1, 1), _row(2, 2), _row(3, 3)])
            assert _whole(handle, b"cut") == (b"2", [_row(1, 1), _row(2, 4)])
            assert _whole(handle, b"deleted") == (None, [])
            assert _whole(handle, b"new") == (b"1", [_row(1, 5, 7)])
            assert _whole(handle, b"replaced") == (b"1", [_row(9, 8)])
            assert handle.chunks([_id(n) for n in range(9)]) == _chunks(1, 2, 3, 4, 5, 7, 8)
        assert backend.check() == []

    def test_two_sweeps_beside_writers_break_no_row(self, backend: Backend, other: Backend) -> None:
        def write(key: bytes) -> None:
            _create(other, key)
            for count in range(2, 100):
                # Each commit names a chunk that has lately lost its last row.
                number = key[0] * 10 + count % 3
                change = Change(key, b"%d" % (count - 1), b"%d" % count, [_row(1, number)], cut=0)
                try:
                    other.commit([change], {})
                except Conflict:
                    other.commit([change], _chunks(number))
                assert other.chunks([_id(number)]) == _chunks(number)

        def sweep(handle: Backend) -> None:
            while not all(writer.done() for writer in writers):
                handle.sweep(_keep)

        with ThreadPoolExecutor(4) as executor:
            writers = [executor.submit(write, key) for key in (b"a", b"b")]
            list(executor.map(sweep, [backend, other]))
        for writer in writers:
            writer.result()
        backend.sweep(_keep)
        assert backend.usage().chunks == 2

    # The handle.

    def test_usage_counts_heads_rows_and_chunks(self, backend: Backend) -> None:
        noise = Random(0).randbytes(50_000)
        before, disk_before = backend.usage(), backend.disk_bytes()
        backend.commit([Change(b"a", None, noise, [Row(1, b"", (), noise)])], {_id(1): noise})
        after = backend.usage()
        assert after.chunks == 1
        assert 3 * len(noise) <= after.stored_bytes - before.stored_bytes < 4 * len(noise)
        assert backend.disk_bytes() > disk_before

    def test_a_forked_child_leaves_its_parent_unharmed(self, backend: Backend) -> None:
        _increment(backend, b"a")
        release = backend.hold(b"a")
        assert release

        def child() -> None:
            assert backend.held(b"a") and backend.hold(b"a") is None
            _increment(backend, b"a")
            backend.close()

        assert _fork(child) == 0
        assert backend.held(b"a")
        _increment(backend, b"a")
        assert backend.read(b"a", None, 0)[0] == b"3"
        release()

    def test_a_closed_handle_refuses_and_others_go_on(
        self, backend: Backend, other: Backend
    ) -> None:
        _create(backend, b"a")
        backend.close()
        backend.close()
        with pytest.raises(StorageError):
            backend.read(b"a", None, 0)
        with pytest.raises(StorageError):
            _create(backend, b"b")
        assert other.heads(b"", b"", 10) == [(b"a", b"1")]
