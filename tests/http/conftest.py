import pytest

from docs.examples.mock_models import MockModels, weather_model
from tests.recorder.conftest import record, record_anywhere  # noqa: F401


class Model:
    """Remembers its requests. `before` may answer one in its place."""

    def __init__(self):
        self.requests = []
        self.before = lambda request: None

    def __call__(self, request):
        self.requests.append(request)
        return self.before(request) or weather_model(request)


@pytest.fixture
def server():
    with MockModels(Model()) as server:
        yield server


@pytest.fixture
def model(server):
    return server.model
