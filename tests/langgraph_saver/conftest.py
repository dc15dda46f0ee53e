import pytest

from casstore.langgraph import CasstoreSaver
from tests.cli.conftest import cli  # noqa: F401
from tests.compatibility.test_features import release  # noqa: F401


@pytest.fixture
def saver(store):
    return CasstoreSaver(store)
