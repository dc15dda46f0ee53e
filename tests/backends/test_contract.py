"""The backend contract, on each backend and on each way of reaching PostgreSQL."""

import pytest

from casstore._format.header import FOLDERS, HEADER_KEY, encode_header
from casstore.backends import Change
from casstore.backends._lmdb import LmdbBackend
from casstore.backends._postgres import PostgresBackend
from casstore.testing import BackendContract
from tests.support import postgres


class TestLmdb(BackendContract):
    @pytest.fixture
    def opener(self, path):
        return lambda: LmdbBackend(path)


class PackingBackend(LmdbBackend):
    """Has a header that allows packed chunks, and hides it since the contract expects none."""

    def __init__(self, path):
        super().__init__(path)
        if self.read(HEADER_KEY, None, 0)[0] is None:
            self.commit([Change(HEADER_KEY, None, encode_header([FOLDERS]))], {})

    def heads(self, prefix, after, limit):
        listed = super().heads(prefix, after, limit + 1)
        return [item for item in listed if item[0] != HEADER_KEY][:limit]


class TestLmdbWithPackedChunks(BackendContract):
    @pytest.fixture
    def opener(self, path):
        return lambda: PackingBackend(path)


class TestPostgres(BackendContract):
    """With server defaults under which a careless backend loses chunks."""

    @pytest.fixture
    def opener(self, postgres_server):
        url = postgres_server.new_url(options="-c default_transaction_isolation=serializable")
        return lambda: PostgresBackend(url)


@pytest.fixture(scope="module")
def bouncer(postgres_server):
    postgres.require("pgbouncer")
    with postgres.Bouncer(postgres_server) as started:
        yield started


class TestPostgresThroughPgBouncer(BackendContract):
    @pytest.fixture
    def opener(self, postgres_server, bouncer):
        url = bouncer.url(postgres_server.new_schema(), lease=postgres.LEASE_SECONDS)
        return lambda: PostgresBackend(url)
