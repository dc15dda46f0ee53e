"""Where keys come from. They never live in the store."""

import base64
import fcntl
import json
import os
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol, runtime_checkable

from .._errors import AlreadyExists, InvalidInput, MissingKey, StorageError

KEY_BYTES = 32


@runtime_checkable
class KeyProvider(Protocol):
    """Supplies keys from elsewhere, such as data keys that a KMS has unwrapped."""

    def data_keys(self) -> Sequence[bytes]:
        """Every 32-byte key that stored data may need, newest first.

        This is called for each read or write of a secret, so it should answer from memory.
        """


class Keyring:
    """A private file of keys. New writes use the newest; the others keep old steps readable."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        self._loaded: tuple[object, list[tuple[bytes, str]]] = None, []
        self._entries()

    @classmethod
    def create(cls, path: str | os.PathLike[str]) -> "Keyring":
        """Make a file with one new key. An existing file is never overwritten."""
        _add_key(Path(path), None)
        return cls(path)

    def rotate(self) -> None:
        """Add a new key. Stores that are open pick it up at their next write."""
        _add_key(self.path, self)

    def data_keys(self) -> Sequence[bytes]:
        return [key for key, _ in self._entries()]

    def _entries(self) -> list[tuple[bytes, str]]:
        """Each key, with when it was made."""
        try:
            status = self.path.stat()
            version = status.st_ino, status.st_mtime_ns, status.st_size
            if version != self._loaded[0]:
                self._loaded = version, _parse(self.path)
        except OSError as error:
            raise MissingKey(f"cannot read key file {str(self.path)!r}: {error.strerror}") from None
        return self._loaded[1]

    def __repr__(self) -> str:
        return f"Keyring({str(self.path)!r})"


def _parse(path: Path) -> list[tuple[bytes, str]]:
    try:
        entries = [
            (base64.b64decode(entry["key"], validate=True), str(entry["created"]))
            for entry in json.loads(path.read_bytes())["keys"]
        ]
    except (ValueError, LookupError, TypeError, RecursionError):
        entries = []
    if not entries or any(len(key) != KEY_BYTES for key, _ in entries):
        raise InvalidInput(f"{str(path)!r} is not a key file; make one with `casstore key create`")
    return entries


def _add_key(path: Path, existing: Keyring | None) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(directory, fcntl.LOCK_EX)  # two rotations at once must not lose a key
            if existing is None and os.path.lexists(path):
                raise AlreadyExists(f"{str(path)!r} exists; to add a key to it, rotate")
            newest = os.urandom(KEY_BYTES), datetime.now(UTC).isoformat(timespec="seconds")
            _replace(path, [newest, *(_parse(path) if existing else ())])
            os.fsync(directory)
        finally:
            os.close(directory)
    except OSError as error:
        raise StorageError(f"cannot write key file {str(path)!r}: {error.strerror}") from None


def _replace(path: Path, entries: list[tuple[bytes, str]]) -> None:
    keys = [{"key": base64.b64encode(key).decode(), "created": made} for key, made in entries]
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        new = Path(scratch, "keys")
        new.touch(mode=0o600)
        with new.open("w") as file:
            file.write(json.dumps({"keys": keys}, indent=2) + "\n")
            file.flush()
            os.fsync(file.fileno())
        new.replace(path)


class _OneKey:
    def __init__(self, key: bytes) -> None:
        self._keys = (key,)

    def data_keys(self) -> Sequence[bytes]:
        return self._keys


def key_provider(key: bytes | KeyProvider | None) -> KeyProvider | None:
    if key is None or isinstance(key, KeyProvider):
        return key
    return _OneKey(checked_key(key))


def checked_key(key: object) -> bytes:
    if not isinstance(key, bytes | bytearray) or len(key) != KEY_BYTES:
        raise InvalidInput(f"a key must be {KEY_BYTES} random bytes, or a casstore.Keyring")
    return bytes(key)
