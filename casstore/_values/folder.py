"""The value that stands for a folder of files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self
from zlib import crc32

from .._errors import InvalidInput
from .._format.folders import StoredFolder
from .._format.framing import from_utf8, parsing
from .._format.tags import Tag

if TYPE_CHECKING:
    from .._reports import CheckoutReport

Location = str | os.PathLike[str]


class Files(Protocol):
    """A folder's files as a store holds them."""

    def checkout(self, target: Path, *, dry_run: bool = False) -> "CheckoutReport": ...


class Folder:
    """Saving it stores the files that are at `path` at that moment.

    `ignore` has patterns in the syntax of .gitignore. The folder's .gitignore files apply too.
    """

    __module__ = "casstore"

    def __init__(self, path: Location, *, ignore: Iterable[str] = ()) -> None:
        self._path = _absolute(path)
        is_list = isinstance(ignore, Iterable) and not isinstance(ignore, str)
        self._ignore: tuple[Any, ...] = tuple(ignore) if is_list else (ignore,)
        if not all(map(_is_path_text, self._ignore)):
            raise InvalidInput("ignore must be a list of patterns, as in a .gitignore file")
        self._files: Files | None = None
        # The contract's rules that have reached it. They follow it into calls, under any name.
        self._rules: set[tuple[Any, ...]] = set()

    @property
    def path(self) -> Path:
        return self._path

    def checkout(
        self, target: Location | None = None, *, dry_run: bool = False
    ) -> "CheckoutReport":
        """Make `target`, or the folder's own path, hold the files that were saved.

        Ignored files are left alone. What would be lost is saved first, and the report says where.
        """
        if self._files is None:
            raise InvalidInput(f"only a restored Folder can be checked out, and {self!r} is not")
        place = self._path if target is None else _absolute(target)
        return self._files.checkout(place, dry_run=dry_run)

    async def acheckout(
        self, target: Location | None = None, *, dry_run: bool = False
    ) -> "CheckoutReport":
        """Like `checkout`, off the event loop."""
        from asyncio import to_thread

        return await to_thread(self.checkout, target, dry_run=dry_run)

    def __fspath__(self) -> str:
        return str(self._path)

    __str__ = __fspath__

    def __repr__(self) -> str:
        return f"casstore.Folder({str(self._path)!r})"

    def __eq__(self, other: object) -> bool:
        return type(other) is Folder and (self._path, self._ignore) == (other._path, other._ignore)

    def __hash__(self) -> int:
        return hash(self._path)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_files": None}  # an open store cannot go to another process


def _absolute(path: Location) -> Path:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not text or not _is_path_text(text):
        raise InvalidInput(f"a folder is named by a path, not by {path!r}")
    return Path(os.path.expanduser(text)).absolute()


def _is_path_text(text: object) -> bool:
    try:
        return type(text) is str and b"\0" not in os.fsencode(text)
    except UnicodeError:
        return False


def path_mark(folder: Folder) -> int:
    """Lets gc tell folders apart with no key. It is too short to confirm a guess at a path."""
    return crc32(os.fsencode(folder)) & 0xFFFF


def folder_of(payload: Any) -> Folder:
    """It has no files, which only a store can give."""
    stored = StoredFolder.of(payload)
    with parsing("a stored folder"):
        folder = Folder(os.fsdecode(stored.path), ignore=map(from_utf8, stored.ignore))
        folder._rules = set(map(tuple, stored.rules))
    return folder


BUILDERS = {Tag.FOLDER: folder_of}
