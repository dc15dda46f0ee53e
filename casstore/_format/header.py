"""The store's header: its format version and the features that it uses."""

from collections.abc import Iterable
from typing import Literal

from .._errors import StorageError, TooNew
from .framing import frame, parsing, unframe

FORMAT_VERSION = 1
HEADER_KEY = b"!"

Access = Literal["read", "write", "gc"]
_ACCESS_ORDER: tuple[Access, ...] = ("read", "write", "gc")


# Each is needed to read. A run's head also lists those that the run uses.
NEWER_VALUES = "values-2"  # the tags that are not in FORMAT_1_TAGS
NEWER_CALLS = "calls-2"  # logged streams, awaitables and keys
QUESTIONS, FORGOTTEN_CALLS = "questions", "forgotten-calls"
TASK_CALLS = "task-calls"  # calls that are logged among a framework's checkpoints
FOLDERS = "folders"
MEMORIES = "memories"
REDACTIONS = "redactions"  # calls whose arguments have lost a text
DOUBT_PAGES = "doubt-pages"  # open effects that are listed outside their run's head
# A salvage leaves these on the head of a run, or of a family's salt.
LOST_LATEST, LOST_EFFECTS, LOST_SALT = "lost-latest", "lost-effects", "lost-salt"
LOST_AND_FOUND = "lost+found"  # the run that has LOST_EFFECTS if whole runs may be lost
RECORD_FEATURES = {
    NEWER_VALUES,
    NEWER_CALLS,
    QUESTIONS,
    FORGOTTEN_CALLS,
    TASK_CALLS,
    FOLDERS,
    MEMORIES,
    REDACTIONS,
}
_KNOWN_FEATURES = {*RECORD_FEATURES, LOST_LATEST, LOST_EFFECTS, LOST_SALT, DOUBT_PAGES}


def encode_header(features: Iterable[str] = ()) -> bytes:
    header = {"format": FORMAT_VERSION, "read": sorted(features), "write": [], "gc": []}
    return frame(header, HEADER_KEY)


def with_features(data: bytes, features: Iterable[str]) -> bytes:
    header = unframe(data, HEADER_KEY, "the store's header")
    return frame(header | {"read": sorted({*header["read"], *features})}, HEADER_KEY)


def has_feature(data: bytes, feature: str) -> bool:
    header = unframe(data, HEADER_KEY, "the store's header")
    with parsing("the store's header"):
        return feature in header["read"]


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
        check_features((name for level in needed for name in header[level]), f"{access} this store")


def check_features(features: Iterable[str], purpose: str) -> None:
    if unknown := [name for name in features if name not in _KNOWN_FEATURES]:
        raise TooNew(f"to {purpose} needs the newer features {unknown!r}; upgrade casstore")
