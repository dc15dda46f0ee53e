from contextlib import ExitStack

import pytest

from .disks import FileSizeLimit, small_file_system


@pytest.fixture
def small_disk(tmp_path):
    with small_file_system(tmp_path / "disk") as mounted:
        yield mounted


@pytest.fixture
def disk(tmp_path):
    """A small file system, or else a limit on the size of files."""
    with ExitStack() as stack:
        try:
            found = stack.enter_context(small_file_system(tmp_path / "disk"))
        except pytest.skip.Exception:
            found = FileSizeLimit(tmp_path / "disk")
        yield found
