"""Where keys come from. They never live in the store."""

import base64
import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol, runtime_checkable

from .._disk import flush, flush_if_possible, flush_parents
from .._errors import AlreadyExists, InvalidInput, MissingKey, StorageError
from .._stalls import Stall

_KEY_BYTES = 32


@runtime_checkable
class KeyProvider(Protocol):
    """Supplies keys from elsewhere, such as data keys that a KMS has unwrapped."""

    def data_keys(self) -> Sequence[bytes]:
        """Every 32-byte key that stored data may need, newest first.

        This is called for each read or write of a secret, so it should answer from memory.
        """


class Keyring:
    """A private file of keys. New writes use the newest; the others keep old steps readable.

    The keys in it are not encrypted, and it must lie outside the store. Its path may be a link that
    moves, as that of a mounted secret does.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._location = _absolute(path)  # a link is followed at each use, since it may move
        self._loaded: tuple[object, list[tuple[bytes, str]]] = None, []
        self._entries()

    @classmethod
    def create(cls, path: str | os.PathLike[str]) -> "Keyring":
        """Make a file with one new key. An existing file is never overwritten."""
        _add_key(_absolute(path), is_new=True)
        return cls(path)

    @property
    def path(self) -> Path:
        return self._location.resolve()

    def rotate(self) -> None:
        """Add a new key. Stores that are open pick it up at their next write.

        The file keeps its owner and mode. If this user may not give it that owner, it becomes
        theirs alone.
        """
        _add_key(self.path, is_new=False)

    def data_keys(self) -> Sequence[bytes]:
        return [key for key, _ in self._entries()]

    def _entries(self) -> list[tuple[bytes, str]]:
        """Each key, with when it was made."""
        try:
            status = self._location.stat()
            version = status.st_ino, status.st_mtime_ns, status.st_size
            if version != self._loaded[0]:
                entries = _parse(self._location)
                # Its writer may not have flushed it yet, and what it seals must not outlive it.
                flush_if_possible(self._location)
                flush_parents(self.path)
                self._loaded = version, entries
        except OSError as error:
            problem = f"cannot read key file {str(self._location)!r}: {error.strerror}"
            raise MissingKey(problem) from None
        return self._loaded[1]

    def __repr__(self) -> str:
        return f"Keyring({str(self.path)!r})"


def _absolute(path: str | os.PathLike[str]) -> Path:
    # Whatever was given may be a key, so it stays out of the message.
    with suppress(TypeError, RuntimeError):
        if "\0" not in str(expanded := Path(path).expanduser()):
            return expanded.absolute()
    raise InvalidInput("a Keyring takes the path of a key file")


def _parse(path: Path) -> list[tuple[bytes, str]]:
    try:
        entries = [
            (base64.b64decode(entry["key"], validate=True), str(entry["created"]))
            for entry in json.loads(path.read_bytes())["keys"]
        ]
    except (ValueError, LookupError, TypeError, RecursionError):
        entries = []
    if not entries or any(len(key) != _KEY_BYTES for key, _ in entries):
        raise InvalidInput(f"{str(path)!r} is not a key file; make one with `casstore key create`")
    return entries


def _add_key(path: Path, *, is_new: bool) -> None:
    try:
        import fcntl
    except ImportError:
        raise StorageError(
            "writing a key file needs `flock`, which this system lacks; make the file on"
            " another, or pass key= 32 bytes or a KeyProvider"
        ) from None

    def try_lock() -> bool:
        try:
            fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    stall = Stall(f"the lock of key file {str(path)!r}", path.parent, path, path)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            stall.poll(try_lock)  # two rotations at once must not lose a key
            if is_new and os.path.lexists(path):
                raise AlreadyExists(f"{str(path)!r} exists; to add a key to it, rotate")
            newest = os.urandom(_KEY_BYTES), datetime.now(UTC).isoformat(timespec="seconds")
            _replace(path, [newest, *(() if is_new else _parse(path))])
            flush_parents(path)
        finally:
            os.close(directory)
    except OSError as error:
        raise StorageError(f"cannot write key file {str(path)!r}: {error.strerror}") from None


def _replace(path: Path, entries: list[tuple[bytes, str]]) -> None:
    keys = [{"key": base64.b64encode(key).decode(), "created": made} for key, made in entries]
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        new = Path(scratch, "keys")
        new.touch(mode=0o600)
        new.write_text(json.dumps({"keys": keys}, indent=2) + "\n")
        if path.exists():
            _copy_access(path, new)
        flush(new)
        new.replace(path)


def _copy_access(path: Path, new: Path) -> None:
    """Whoever could read the old file needs the new one."""
    old = path.stat()
    try:
        os.chown(new, old.st_uid, old.st_gid)
    except PermissionError:
        group_matters = (old.st_mode >> 3 ^ old.st_mode) & 0o7
        if old.st_uid != new.stat().st_uid or group_matters:
            raise StorageError(
                f"key file {str(path)!r} would lose its owner or group, so it was not changed;"
                f" rotate it as root, or as user {old.st_uid} in group {old.st_gid}"
            ) from None
    new.chmod(old.st_mode & 0o777)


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
    if not isinstance(key, bytes | bytearray) or len(key) != _KEY_BYTES:
        raise InvalidInput(f"a key must be {_KEY_BYTES} random bytes, or a casstore.Keyring")
    return bytes(key)
