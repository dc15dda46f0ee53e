"""Where in its record a restored folder lay, so that a contract's paths can find it again."""

from .._format.folders import StoredFolder
from .._format.tags import Tag
from .._guard import Guard, StoredField
from .._secrets.patterns import Cursor
from .._values.tree import Path, Tagged, Unseal, key_text, leaves, read_tree

Keys = list[str | None]  # None is one that only wildcards match


def cursor_at(guard: Guard, field: StoredField, folder: StoredFolder) -> Cursor:
    start = guard.place(field.kind, field.note, field.name).cursor
    return start if start.idle else start.at(*_keys(_path(field, folder, guard.unseal)))


def clear_keys(guard: Guard, field: StoredField, folder: StoredFolder) -> Keys:
    """Its path as a state would have it, as far as the first seal."""
    if "rescued" in field.note:
        return list(field.note["rescued"])
    path = _path(field, folder, guard.unseal)
    shown = (start for start, _ in leaves(read_tree(field.data)) if path[: len(start)] == start)
    is_argument = "call" in field.note and field.name == "folders"
    outer = () if is_argument else guard.place(field.kind, field.note, field.name).path
    return _keys((*outer, *next(shown, ())))


def _path(field: StoredField, folder: StoredFolder, unseal: Unseal | None) -> Path:
    node = Tagged(Tag.FOLDER, list(folder))
    return next((path for path, leaf in leaves(read_tree(field.data, unseal)) if leaf == node), ())


def _keys(path: Path) -> Keys:
    """An index proves nothing, since items before it may have been dropped."""
    return [None if type(key) is int else key_text(key) for key in path]
