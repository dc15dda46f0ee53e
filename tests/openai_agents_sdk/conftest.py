import pytest

agents = pytest.importorskip("agents")
agents.set_tracing_disabled(True)

from . import support  # noqa: E402


@pytest.fixture(params=[support.whole, support.streamed])
def ask(request):
    return request.param
