"""Creates a store's tables, or checks that they are of a version that this release knows."""

from contextlib import closing
from zlib import crc32

from ..._errors import NotFound, StorageError
from .address import Address
from .failures import retrying
from .pool import connect
from .statements import Connection, Statements

VERSION = 1
_FIRST_CONTACT_SECONDS = 5  # a server that was never reached is most often a mistake in the URL
_CREATION_LOCKS = int.from_bytes(b"cass") << 32
_IDLE_MILLISECONDS = 30_000


def prepare(address: Address, statements: Statements, *, create: bool) -> None:
    def attempt() -> int | None:
        patience = min(address.retry_seconds, _FIRST_CONTACT_SECONDS)
        with closing(retrying(patience, lambda: connect(address))) as connection:
            [(_, has_tables)] = statements.run(connection, "inspect", address.schema)
            if not has_tables:
                if not create:
                    raise NotFound(f"there is no store in schema {address.schema!r}")
                _create(connection, statements, address.schema)
            version: int | None = statements.run(connection, "version")[0][0]
            return version

    version = retrying(address.retry_seconds, attempt)
    if version != VERSION:
        raise StorageError(
            f"the tables in schema {address.schema!r} have version {version}, and this release"
            f" knows version {VERSION}; upgrade casstore"
        )


def _create(connection: Connection, statements: Statements, schema: str) -> None:
    statements.run(connection, "begin")
    statements.run(connection, "limit_idling", _IDLE_MILLISECONDS)
    statements.run(connection, "lock_creation", _CREATION_LOCKS + crc32(schema.encode()))
    [(has_schema, has_tables)] = statements.run(connection, "inspect", schema)
    if not has_schema:  # IF NOT EXISTS would need the right to create one even when it does
        statements.run(connection, "create_schema")
    if not has_tables:
        for name in ("tables.sql", "routines.sql"):
            connection.execute(statements.script(name).encode())
    connection.commit()
