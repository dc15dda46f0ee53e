import os
import sys
from pathlib import Path

import pytest

from docs.examples.mock_models import Answer, MockModels


def paying_model(request):
    conversation = request.get("messages") or request["input"]
    if request.get("tools") and conversation[-1].get("role") == "user":
        return Answer('{"invoice": "42"}', tool="pay")
    return Answer("It is paid.")


@pytest.fixture
def models():
    with MockModels(paying_model) as server:
        yield server


@pytest.fixture
def environment(models):
    """That of a reader who has activated this environment. pip fetches nothing."""
    inherited = {name: value for name, value in os.environ.items() if "CASSTORE" not in name}
    return inherited | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "COLUMNS": "200",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "OPENAI_API_KEY": "none",
        "OPENAI_BASE_URL": f"{models.url}/v1",
        "PIP_NO_INDEX": "1",
    }
