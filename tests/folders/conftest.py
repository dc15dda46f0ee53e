import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import casstore
from tests.cli.conftest import cli as cli

from .trees import checked_out, make


@pytest.fixture
def work(tmp_path):
    return casstore.Folder(make(tmp_path / "work", {}))


@pytest.fixture
def files_of(tmp_path):
    """The tree that a step's folder `work` gives in an empty directory."""
    return lambda run, step=None: checked_out(run.restore(step)["work"], tmp_path)


@pytest.fixture
def small_disk(tmp_path):
    disk = make(tmp_path / "disk", {})
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not allowed here")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture
def open_place():
    """No other user can enter pytest's own directory."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        yield Path(name)
