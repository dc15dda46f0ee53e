import pytest

from casstore.langgraph import CasstoreSaver


@pytest.fixture
def saver(store):
    return CasstoreSaver(store)
