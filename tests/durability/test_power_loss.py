"""A short form of `bench.power_loss`, and proof that it notices each kind of missing flush."""

import random
import re
from bisect import bisect
from fnmatch import fnmatchcase

import pytest

from bench.power_loss.disk import ROOT, SECTOR, Disk, Flush, Name, Write, contents_of
from bench.power_loss.images import images, load_modules, problem_in, record
from bench.power_loss.tracing import is_available

SEED = 0
LMDB_WITHOUT_FLUSHES = """
import lmdb
from bench.power_loss import workload

real_open = lmdb.open
lmdb.open = lambda *arguments, **options: real_open(*arguments, **{**options, "sync": False})
workload.main()
"""


@pytest.fixture(scope="module")
def events():
    if not is_available():
        pytest.skip("recording writes needs strace, and permission to use it")
    load_modules()
    return record(SEED)


def times_of(events, kind):
    return [time for time, event in enumerate(events) if isinstance(event, kind)]


def first_problem(found):
    return next(filter(None, map(problem_in, found)), None)


def test_images_at_seeded_moments_are_sound(events):
    moments = set(random.Random(SEED).sample(range(len(events)), 8))
    found = list(images(events, SEED, moments=moments))
    assert len(found) >= 8
    assert first_problem(found) is None


def test_whatever_is_acknowledged_has_been_flushed(events):
    found = images(events, SEED, moments=set(times_of(events, list)), ways=["nothing unflushed"])
    assert first_problem(found) is None


def test_a_file_is_whole_once_it_has_its_name(events):
    final_names = ("data.mdb", "agent.keys", "runs.export")
    renames = {time for time in times_of(events, Name) if events[time].name in final_names}
    assert len(renames) >= 10
    assert first_problem(images(events, SEED, moments=renames, ways=["only names"])) is None


@pytest.mark.parametrize(
    ("call", "path", "after", "problem"),
    [
        ("fdatasync", "stores/*", "opened", "Corrupt|damaged|died"),
        ("O_DSYNC", "stores/*", "opened", "step 0 of thinned is lost"),
        ("fsync", "stores/*/data.new", None, "is empty"),
        ("fsync", "stores/*/data.new", "opened", "is empty"),
        ("fsync", "stores/new/agent.cas", None, "no store"),
        ("fsync", "stores/new/agent.cas", "deleted", "erased bytes are back|is empty"),
        ("fsync", "stores/new", None, "no store"),
        ("fsync", "stores", None, "no store"),
        ("fsync", "backups/made", None, "no store"),
        ("fsync", "keys/new/*", None, "not a key file"),
        ("fsync", "keys/new", None, "a key is lost"),
        ("fsync", "keys/new", "opened", "a key is lost|MissingKey"),
        ("fsync", "keys", None, "a key is lost"),
        ("fsync", "exports/made/*", None, "not a casstore export"),
        ("fsync", "exports/made", None, "No such file"),
        ("fsync", "exports", None, "No such file"),
    ],
)
def test_the_check_fails_without_a_flush(events, call, path, after, problem):
    """Removes these flushes, from the note `after` on, and looks just after each."""
    start = events.index([after]) if after else 0

    def is_removed(flush):
        return flush.began >= start and flush.call == call and fnmatchcase(flush.path, path)

    removed = [time for time in times_of(events, Flush) if is_removed(events[time])]
    notes = times_of(events, list)
    moments = {note for time in removed for note in notes[bisect(notes, time) :][:2]}
    found = images(events, SEED, moments=moments, ways=["nothing unflushed"], without=is_removed)
    assert re.search(problem, first_problem(found) or "every image is sound")


def test_the_check_fails_when_lmdb_is_really_told_not_to_flush(events):
    careless = record(SEED, ["-c", LMDB_WITHOUT_FLUSHES])
    found = images(careless, SEED, moments=set(times_of(careless, list)))
    assert "step 0 of thinned is lost" in first_problem(found)


def test_unflushed_writes_are_dropped_reordered_and_torn():
    disk, two_sectors = Disk(), 2 * SECTOR
    history = [
        Name(ROOT, "file", 1),
        Flush(ROOT, 1, "fsync", "."),
        Write(1, 0, b"a" * two_sectors),
        Write(1, 0, b"b" * two_sectors),
        Flush(1, 3, "fsync", "file"),  # it began before the second write ended
        Write(1, SECTOR, b"c" * SECTOR),
    ]
    for time, event in enumerate(history):
        disk.apply(time, event)
    ways = (way for seed in range(100) for way in disk.ways_to_fail(seed).values())
    found = {contents_of(disk.image(way))["file"][::SECTOR] for way in ways}
    assert found == {b"aa", b"ab", b"ac", b"ba", b"bb", b"bc"}
