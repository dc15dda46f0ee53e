"""From what a user passes to `open` to a backend and a guard."""

import os
import re
from functools import cache, partial
from pathlib import Path

from ._engine import Engine
from ._errors import InvalidInput, StorageError
from ._extras import needs_extra
from ._guard import FolderStore, Guard
from ._secrets.contract import Contract
from ._secrets.keys import KeyProvider, Keyring, key_provider
from ._secrets.sealing import Sealer
from .backends import Backend
from .backends._lmdb import LmdbBackend

Location = str | os.PathLike[str] | Backend

_URL_SCHEME = re.compile(r"([a-zA-Z][\w+.-]*)://")
_POSTGRES_SCHEMES = ("postgresql", "postgres")


def open_engine(
    location: Location, contract: Contract | None, key: bytes | KeyProvider | None, create: bool
) -> Engine:
    if contract is not None and not isinstance(contract, Contract):
        raise InvalidInput(f"contract must be a casstore.Contract, not {type(contract).__name__}")
    provider = key_provider(key)
    backend = _backend(location, provider, create)
    try:
        engine = Engine(backend, Guard(contract, Sealer(provider) if provider else None))
        engine.guard.folders = cache(partial(_folders, engine))
        if isinstance(location, str | os.PathLike) and os.path.isdir(os.path.expanduser(location)):
            engine.directory = os.path.abspath(os.path.expanduser(location))
        return engine
    except BaseException:
        backend.close()
        raise


def _folders(engine: Engine) -> FolderStore:
    from ._folders.store import Folders

    return Folders(engine)


def _backend(location: Location, provider: KeyProvider | None, create: bool) -> Backend:
    if isinstance(location, Backend):
        return location
    if not isinstance(location, str | os.PathLike) or not (text := os.fsdecode(location)):
        raise InvalidInput("a store is named by a directory or a postgresql:// URL")
    if scheme := _URL_SCHEME.match(text):
        if scheme[1].lower() in _POSTGRES_SCHEMES:
            return _postgres_backend(text, create)
        # The rest of a URL may hold a password, so it stays out of the message.
        raise InvalidInput(f"there is no backend for {scheme[1]}:// URLs")
    if text.partition(":/")[0].strip().lower() in _POSTGRES_SCHEMES and ":/" in text:
        # Such as a URL that went through `Path`. It must not become a directory's name.
        raise InvalidInput("a PostgreSQL URL is a str that starts with postgresql://")
    if "\0" in text:
        raise InvalidInput("a store's path cannot hold a NUL character")
    try:
        path = Path(text).expanduser().resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise InvalidInput(f"cannot follow the path {text!r}: {error}") from error
    if isinstance(provider, Keyring) and provider.path.is_relative_to(path):
        raise InvalidInput("the key file must not be inside the store")
    return LmdbBackend(path, create=create)


def _postgres_backend(url: str, create: bool) -> Backend:
    try:
        from .backends._postgres import PostgresBackend
    except ImportError as error:
        raise StorageError(needs_extra("a PostgreSQL store", "postgres")) from error
    return PostgresBackend(url, create=create)
