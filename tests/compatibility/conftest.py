"""The three forms of a frozen store. A test module's `frozen` fixture gives its package."""

import gzip

import pytest

import casstore
from tests.support import postgres

pytest.register_assert_rewrite(
    *(f"tests.compatibility.{name}" for name in ("format1", "release2", "frozen"))
)


def unzipped(frozen, name):
    return gzip.decompress((frozen.STORED / name).read_bytes())


@pytest.fixture
def directory(frozen, path):
    path.mkdir()
    (path / "data.mdb").write_bytes(unzipped(frozen, "data.mdb.gz"))
    return path


@pytest.fixture
def imported(frozen, path):
    with casstore.open(path) as store:
        store.import_file(frozen.STORED / "runs.export")
    return path


@pytest.fixture
def restored(frozen, postgres_server):
    with postgres_server.connect() as connection:
        connection.execute(f"DROP SCHEMA IF EXISTS {frozen.SCHEMA} CASCADE")
        connection.execute(unzipped(frozen, "postgres.sql.gz"))
    return postgres_server.url(frozen.SCHEMA, lease=postgres.LEASE_SECONDS)
