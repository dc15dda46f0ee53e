"""Two ways to run out of room."""

import os
import resource
import shutil
import subprocess
from contextlib import contextmanager

import pytest


class SmallFileSystem:
    def __init__(self, path):
        self.path = path

    @contextmanager
    def full(self, room=0):
        """Another program takes all but `room` bytes, for as long as the block lasts."""
        ballast = self.path / "ballast"
        with ballast.open("wb", buffering=0) as file:
            os.posix_fallocate(file.fileno(), 0, max(1, self.free_bytes() - room))
        try:
            yield
        finally:
            ballast.unlink()

    def free_bytes(self):
        return shutil.disk_usage(self.path).free


class FileSizeLimit:
    """Needs no privilege. It limits pytest's own files too, so use it in a child process."""

    def __init__(self, path):
        self.path = path

    @contextmanager
    def full(self, room=0):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def small_file_system(path):
    path.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not allowed here")
    try:
        yield SmallFileSystem(path)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
