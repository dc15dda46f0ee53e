import pytest


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streams(request):
    return request.param
