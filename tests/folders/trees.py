"""Trees of files as plain data, and ways to make and read them that share no code with casstore."""

import os
import shlex
import stat
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.commands import report

KEY, OTHER_KEY = bytes(range(32)), bytes(range(1, 33))


class Link(NamedTuple):
    target: str


class Program(NamedTuple):
    content: bytes


def make(root, tree):
    """A file is its bytes, and a directory is None."""
    Path(root).mkdir(parents=True, exist_ok=True)
    for name, item in tree.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if item is None:
            path.mkdir(exist_ok=True)
        elif type(item) is Link:
            path.symlink_to(item.target)
        else:
            path.write_bytes(item.content if type(item) is Program else item)
            path.chmod(0o755 if type(item) is Program else 0o644)
    return Path(root)


def read(root):
    """Lists only the directories that are empty."""
    tree = {}
    for entry in os.scandir(root):
        mode = entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            inner = {f"{entry.name}/{name}": item for name, item in read(entry).items()}
            tree |= inner or {entry.name: None}
        elif stat.S_ISLNK(mode):
            tree[entry.name] = Link(os.readlink(entry))
        elif stat.S_ISREG(mode):
            content = Path(entry).read_bytes()
            tree[entry.name] = Program(content) if mode & stat.S_IXUSR else content
    return tree


def checked_out(folder, place):
    target = Path(place, f"fresh-{os.urandom(4).hex()}")
    folder.checkout(target)
    return read(target)


def rescued(location, command, place, *options):
    """What the command in a checkout's report brings back."""
    target = Path(place, f"rescued-{os.urandom(4).hex()}")
    program, *words = shlex.split(command)
    assert program == "casstore"
    report(location, *(str(target) if word == "DIR" else word for word in words), *options)
    return read(target)


def settle():
    """A file that changed within the clock's last tick is always read again."""
    time.sleep(0.03)


@contextmanager
def opened_files(monkeypatch, root):
    """The names below `root` that casstore opens meanwhile."""
    names, real = [], os.open

    def spy(path, *args, **kwargs):
        if (text := os.fsdecode(path)).startswith(f"{root}/"):
            names.append(os.path.relpath(text, root))
        return real(path, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", spy)
        yield names
