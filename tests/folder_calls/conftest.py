import pytest

import casstore
from tests.recorder.conftest import record, record_anywhere

__all__ = ["record", "record_anywhere"]


@pytest.fixture
def work(tmp_path):
    return casstore.Folder(tmp_path / "work")
