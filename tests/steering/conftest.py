import pytest

from tests.support.crashing import Tally


@pytest.fixture
def tally(tmp_path):
    return Tally(tmp_path / "tally")
