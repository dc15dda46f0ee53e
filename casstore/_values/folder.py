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
    """An `os.PathLike` whose files are stored whenever it is saved. `restore` touches no file.

    `ignore` has patterns in the syntax of .gitignore. Contents, the executable bit, symbolic links
    and empty directories are kept. Owners, times, other permissions, special files, the store and
    its key file are not. A small edit to a large file stores about 100 KB. A file that cannot be
    read raises `StorageError`. Neither a `Secret` nor a LangGraph state can hold a folder.

    A recorded call logs a folder among its arguments, as it found it and as it left it, but the
    folder's content and path are no part of its identity. A replay leaves the files as the call
    did, and a call that was killed starts again from those that it first found.

    - Keep the folder in the state. Otherwise it is put back only at its next call, and after a
      finished run only if it is empty or a call replays.
    - A resume undoes the edits of an effect in doubt, so **`reconcile` must ask the outside
      service, never the folder**. An effect that another fork applied makes no edits here, and
      warns.
    - After a call runs again, later replayed calls write only the files that they changed, each
      whole.
    - Calls that share a folder at the same time are logged with each other's edits.
    - A folder in `ignore=`, or reached through `self`, is not logged.
    - `Store.replay` writes the files too. It rescues nothing, so it refuses unsaved content.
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
        """Make `target`, or the folder's own path, hold the files that were saved and no others.

        Ignored files are left alone, unless the step has a file of that name. The report's `rescue`
        gets back what was overwritten or removed, except empty files and directories.

        Each file appears whole or not at all, and no link is followed. With a store that you do not
        trust, name the target, since a folder's own path comes from the store.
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
