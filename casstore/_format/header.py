"""The store's header: its format version and the features that it uses."""

from typing import Literal

from .._errors import StorageError
from .framing import frame, parsing, unframe

FORMAT_VERSION = 1
HEADER_KEY = b"!"

Access = Literal["read", "write", "gc"]
_ACCESS_ORDER: tuple[Access, ...] = ("read", "write", "gc")


def encode_header() -> bytes:
    return frame({"format": FORMAT_VERSION, "read": [], "write": [], "gc": []}, HEADER_KEY)


def check_header(data: bytes, access: Access) -> None:
    """Refuse a kind of access that needs something that this release does not know."""
    header = unframe(data, HEADER_KEY, "the store's header")
    with parsing("the store's header"):
        if header["format"] > FORMAT_VERSION:
            raise StorageError(
                f"the store has format {header['format']}, newer than format {FORMAT_VERSION}"
                " of this release; upgrade casstore"
            )
        needed = _ACCESS_ORDER[: _ACCESS_ORDER.index(access) + 1]
        if unknown := [feature for level in needed for feature in header[level]]:
            raise StorageError(
                f"to {access} this store needs the newer features {unknown!r}; upgrade casstore"
            )
