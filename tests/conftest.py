import itertools

import pytest
from hypothesis import HealthCheck, settings

import casstore

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def path(tmp_path):
    """Where an LMDB store can be made."""
    return tmp_path / "store"


@pytest.fixture
def store(path):
    with casstore.open(path) as opened:
        yield opened


@pytest.fixture(params=["lmdb"])
def new_location(request, tmp_path):
    """Makes places for fresh stores, as text. A test that uses it runs on every backend."""
    numbers = itertools.count()
    return lambda: str(tmp_path / f"store-{next(numbers)}")


@pytest.fixture
def location(new_location):
    return new_location()


@pytest.fixture
def any_store(location):
    with casstore.open(location) as opened:
        yield opened
