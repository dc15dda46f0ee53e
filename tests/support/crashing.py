"""Real child processes to kill, and a count of calls that is kept outside the store."""

import multiprocessing
import os
import signal
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

FORK = multiprocessing.get_context("fork")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def start(function, *args, **kwargs):
    child = FORK.Process(target=function, args=args, kwargs=kwargs)
    child.start()
    return child


def killed(function, *args, **kwargs):
    """Run `function` in a child, which must end by calling `die`."""
    child = start(function, *args, **kwargs)
    child.join(60)
    child.kill()
    assert child.exitcode == -signal.SIGKILL


def in_child(function, *args, **kwargs):
    """Run `function` in a process of its own, and return or raise what it did."""
    with ProcessPoolExecutor(1, FORK) as pool:
        return pool.submit(function, *args, **kwargs).result(60)


class Tally:
    """Lines appended to a file, so that the count survives any crash."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def add(self, line):
        with self.path.open("ab", buffering=0) as file:
            file.write(f"{line}\n".encode())

    def lines(self):
        return self.path.read_text().splitlines()

    def counts(self):
        return Counter(self.lines())

    def __getitem__(self, line):
        return self.counts()[str(line)]
