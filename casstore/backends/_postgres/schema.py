"""Creates a store's tables, or checks that they are of a version that this release knows."""

from zlib import crc32

from ..._errors import NotFound, StorageError
from ..._interrupts import Finally
from .address import Address
from .connection import Connection
from .failures import retrying
from .statements import Statements

VERSION = 1
_FIRST_CONTACT_SECONDS = 5  # a server that was never reached is most often a mistake in the URL
_CREATION_LOCKS = int.from_bytes(b"cass") << 32


def prepare(address: Address, statements: Statements, *, create: bool) -> None:
    def attempt() -> int | None:
        connection = Connection(address, statements)
        with Finally(connection.close):
            seconds = min(address.retry_seconds, _FIRST_CONTACT_SECONDS)
            retrying(seconds, connection.open, is_first_contact=True)
            [(_, has_tables)] = connection.run("inspect", address.schema)
            if not has_tables:
                if not create:
                    raise NotFound(f"there is no store in schema {address.schema!r}")
                _create(connection, address)
            version: int | None = connection.run("version")[0][0]
            return version

    version = retrying(address.retry_seconds, attempt)
    if version != VERSION:
        raise StorageError(
            f"the tables in schema {address.schema!r} have version {version}, and this release"
            f" knows version {VERSION}; upgrade casstore"
        )


def _create(connection: Connection, address: Address) -> None:
    connection.run("begin")
    connection.run("limit_idling", round(address.idle_seconds * 1000))
    connection.run("lock_creation", _CREATION_LOCKS + crc32(address.schema.encode()))
    [(has_schema, has_tables)] = connection.run("inspect", address.schema)
    if not has_schema:  # IF NOT EXISTS would need the right to create one even when it does
        connection.run("create_schema")
    if not has_tables:
        for name in ("tables.sql", "routines.sql"):
            connection.run_script(name)
    connection.run("end")
