import itertools
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

import casstore
from tests.support import postgres
from tests.support.crashing import Tally
from tests.support.internals import open_backend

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
def tally(tmp_path):
    return Tally(tmp_path / "tally")


@pytest.fixture
def store(path):
    with casstore.open(path) as opened:
        yield opened


@pytest.fixture
def backend(path):
    """A second handle on the data of `store`, to read or damage it."""
    with closing(open_backend(path)) as opened:
        yield opened


@pytest.fixture
def spied(backend):
    """A store on `backend`, so that a test can replace the methods that the store calls."""
    with casstore.open(backend) as opened:
        yield opened


@pytest.fixture(scope="session")
def postgres_server():
    """Shared by this process's tests, so a test that stops a server starts its own."""
    postgres.require("postgres")
    with postgres.Server(durable=False) as server:
        yield server


@pytest.fixture(params=["lmdb", "postgres"])
def new_location(request, tmp_path):
    """Makes places for fresh stores, as text. A test that uses it runs on every backend."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_server").new_url
    numbers = itertools.count()
    return lambda: str(tmp_path / f"store-{next(numbers)}")


@pytest.fixture
def location(new_location):
    return new_location()


@pytest.fixture
def any_store(location):
    with casstore.open(location) as opened:
        yield opened


@pytest.fixture
def any_backend(location):
    """Like `backend`, for the data of `any_store`."""
    with closing(open_backend(location)) as opened:
        yield opened
