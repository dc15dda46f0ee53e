"""Runs a command under strace, and turns what it did below one directory into `disk`'s events."""

import itertools
import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from dataclasses import dataclass

from .disk import ROOT, Disk, Flush, Name, Resize, Write, contents_of, sectors_of

_STRACE = ["strace", "-f", "--seccomp-bpf", "-qq", "-y", "-xx", "-s", str(1 << 26)]
_ON_FILES = ("lseek", "write", "writev", "pwrite64", "pwritev", "ftruncate", "fsync", "fdatasync")
_ON_PATHS = (
    *("open", "openat", "truncate", "mkdir", "mkdirat", "rmdir"),
    *("rename", "renameat", "renameat2", "link", "linkat", "unlink", "unlinkat"),
)
_UNFINISHED = " <unfinished ...>"
_LINE = re.compile(r"(\d+) +(?:<\.\.\. \w+ resumed>)?(.*)")
_SUCCESS = re.compile(r"(\w+)\((.*)\) += (\d+)")
_DESCRIPTOR = re.compile(r"(\d+)<([^>]*)>(\(deleted\))?")
_PATH = re.compile(r'(?:<([^>]*)>, )?"([^"]*)"')  # after the directory that it is relative to
_TEXT = re.compile(r'"([^"]*)"')


def is_available():
    """strace may be missing, or a container may forbid it."""
    return (
        bool(shutil.which("strace"))
        and not subprocess.run([*_STRACE, "-o", os.devnull, "true"], capture_output=True).returncode
    )


def record(command, root, journal, **options):
    """The events, in order. Among them, as a list, is each JSON line written to `journal`."""
    log = journal.with_suffix(".strace")
    calls = ",".join(f"?{call}" for call in _ON_FILES + _ON_PATHS)
    strace = [*_STRACE, "-o", log, "-e", f"trace={calls}"]
    subprocess.run([*strace, *command], check=True, timeout=600, **options)
    reader = _Reader(str(root), str(journal))
    with log.open() as lines:
        reader.read(lines)
    log.unlink()
    _check_complete(reader.events, root)
    return reader.events


def _check_complete(events, root):
    """A write that was missed, such as one through a memory map, would leave the two different."""
    disk = Disk()
    for time, event in enumerate(events):
        if not isinstance(event, list):
            disk.apply(time, event)
    real = {
        str(path.relative_to(root)): None if path.is_dir() else path.read_bytes()
        for path in root.rglob("*")
    }
    if contents_of(disk.image(lambda time, slot: True)) != real:
        raise AssertionError("the recorded calls do not add up to the files that the command left")


@dataclass
class _OpenFile:
    node: int
    path: str
    is_synchronous: bool
    offset: int = 0


class _Reader:
    def __init__(self, root, journal):
        self.events = []
        self._root = root
        self._journal = journal
        self._nodes = {root: ROOT}
        self._numbers = itertools.count(ROOT + 1)
        self._opened = defaultdict(list)  # by descriptor, which forked processes use separately

    def read(self, lines):
        unfinished = {}
        for line in lines:
            thread, text = _LINE.match(line).groups()
            if text.endswith(_UNFINISHED):
                unfinished[thread] = text.removesuffix(_UNFINISHED), len(self.events)
                continue
            start, began = unfinished.pop(thread, ("", len(self.events)))
            if match := _SUCCESS.match(start + text):
                call, arguments, result = match.groups()
                if call in _ON_FILES:
                    self._on_file(call, arguments, int(result), began)
                else:
                    self._on_paths(call, arguments, int(result))

    def _on_paths(self, call, arguments, result):
        named = _PATH.findall(arguments)
        paths = [os.path.normpath(os.path.join(*map(_path, parts))) for parts in named]
        if not any(f"{path}/".startswith(f"{self._root}/") for path in paths):
            return
        path = paths[0]
        if call.startswith("open"):
            if path not in self._nodes:
                self._name(path, next(self._numbers))
            if "O_TRUNC" in arguments:
                self.events.append(Resize(self._nodes[path], 0))
            is_synchronous = "O_DSYNC" in arguments or "O_SYNC" in arguments
            self._opened[result].append(_OpenFile(self._nodes[path], path, is_synchronous))
        elif call == "truncate":
            self.events.append(Resize(self._nodes[path], _last_number(arguments)))
        elif call.startswith("mkdir"):
            self._name(path, next(self._numbers), is_directory=True)
        else:
            if call.startswith(("rename", "link")):
                self._name(paths[1], self._nodes[path])
            if not call.startswith("link"):
                self._name(path, None)

    def _on_file(self, call, arguments, result, began):
        descriptor = _DESCRIPTOR.match(arguments)
        fd, path, is_deleted = int(descriptor[1]), _path(descriptor[2]), descriptor[3]
        if path == self._journal and call == "write":
            self.events.append(json.loads(_data(arguments)))
        if not f"{path}/".startswith(f"{self._root}/"):
            return
        file = next(
            (
                file
                for file in reversed(self._opened[fd])
                if (file.path == path if is_deleted else file.node == self._nodes.get(path))
            ),
            None,
        )
        name = os.path.relpath(path, self._root)
        if call == "lseek":
            if file:  # else it is a directory's duplicate, which Python lists and rewinds
                file.offset = result
        elif call == "ftruncate":
            self.events.append(Resize(file.node, _last_number(arguments)))
        elif call.endswith("sync"):
            self.events.append(Flush(file.node, began, call, name))
        else:
            offset = _last_number(arguments) if call.startswith("p") else file.offset
            file.offset += 0 if call.startswith("p") else result
            self.events.append(Write(file.node, offset, _data(arguments)[:result]))
            if file.is_synchronous:
                written = sectors_of(offset, result)
                self.events.append(Flush(file.node, len(self.events), "O_DSYNC", name, written))

    def _name(self, path, node, is_directory=False):
        parent, name = os.path.split(path)
        self.events.append(Name(self._nodes[parent], name, node, is_directory))
        if node is None:
            del self._nodes[path]
        else:
            self._nodes[path] = node


def _bytes(escaped):
    return bytes.fromhex(escaped.replace("\\x", ""))


def _path(escaped):
    return os.fsdecode(_bytes(escaped))


def _data(arguments):
    return b"".join(map(_bytes, _TEXT.findall(arguments)))


def _last_number(arguments):
    return int(arguments.rpartition(",")[2])
