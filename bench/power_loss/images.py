"""Records the workload, and checks the images that a power cut could leave of it."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from . import checks, tracing
from .disk import Disk, Flush, contents_of, write_out

_CHECK_SECONDS = 120
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # flushes cost nothing there


class Image(NamedTuple):
    files: dict
    notes: list
    origin: str


def record(seed, program=("-m", "bench.power_loss.workload")):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        root, journal = folder / "disk", folder / "journal"
        root.mkdir()
        command = [sys.executable, *program, root, journal, str(seed)]
        return tracing.record(command, root, journal, cwd=Path(__file__).parents[2])


def images(events, seed, *, moments=None, ways=None, without=lambda flush: False):
    """The distinct images after each event, or after those numbered in `moments`.

    `ways` picks among `Disk.ways_to_fail`. The flushes that `without` picks have no effect, as if
    casstore had not made them.
    """
    disk, notes, seen = Disk(), [], set()
    for time, event in enumerate(events):
        if isinstance(event, list):
            notes, seen = [*notes, event], set()  # more is now asked of the same files
        elif not (isinstance(event, Flush) and without(event)):
            disk.apply(time, event)
        if moments is not None and time not in moments:
            continue
        for way, survives in disk.ways_to_fail(f"{seed} {time}").items():
            if ways is not None and way not in ways:
                continue
            files = disk.image(survives)
            if (fingerprint := hash(frozenset(contents_of(files).items()))) not in seen:
                seen.add(fingerprint)
                yield Image(files, notes, f"with {way} on disk after event {time}")


def problem_in(image):
    """None if it is sound. LMDB can crash on a damaged file, so a child process looks."""
    fork = multiprocessing.get_context("fork")
    verdict, sender = fork.Pipe(duplex=False)
    with verdict, sender, tempfile.TemporaryDirectory(dir=_IN_MEMORY) as folder:
        child = fork.Process(target=_look, args=(image, Path(folder), sender))
        child.start()
        child.join(_CHECK_SECONDS)
        child.kill()
        child.join()
        problem = f"the check died with code {child.exitcode}" if child.exitcode else verdict.recv()
    return problem and f"{image.origin}: {problem}"


def load_modules():
    """casstore imports lazily, and each child would pay for that."""
    with tempfile.TemporaryDirectory(dir=_IN_MEMORY) as folder:
        checks.check(Path(folder), [], Path(folder))


def _look(image, folder, sender):
    (folder / "disk").mkdir()
    write_out(image.files, folder / "disk")
    try:
        checks.check(folder / "disk", image.notes, folder)
    except Exception as error:
        sender.send(f"{type(error).__name__}: {error}"[:1000])
    else:
        sender.send(None)
