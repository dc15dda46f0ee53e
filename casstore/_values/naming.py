"""Names users' classes, and finds them again.

Stored bytes never cause an import of the user's code. A name resolves only to a class that the
process already has, and only if that class is of the kind that the bytes claim.
"""

import importlib
import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from .._errors import Unserializable
from .fields import fields_of
from .kinds import kind_of, unparametrized
from .loaded import classes_called, could_be_imported_as, definitions_of, in_modules
from .loaded import name_of as name_of
from .tree import expect

# Libraries load these on demand. They may be imported if the process has imported their package.
_LAZY_NAMESPACES = (
    *("openai.types.", "openai.lib.streaming.", "anthropic.types.", "anthropic.lib.streaming."),
    *("langchain_core.messages.", "langchain_core.outputs.", "langchain_core.documents."),
    *("langchain_core.exceptions.", "pydantic.networks.", "pydantic.types."),
    "pydantic.root_model.",
)

# Classes that their module does not name, such as those defined inside a function.
_local_classes: "WeakValueDictionary[str, type]" = WeakValueDictionary()
_moved_classes: dict[str, type] = {}
_old_names: "WeakKeyDictionary[type, str]" = WeakKeyDictionary()
# What a search found a name to mean, and how many modules were loaded then.
_other_names: dict[str, tuple[int, str]] = {}

# The classes that one decoding has found, so that it searches for each only once.
found_classes: ContextVar[dict[Hashable, Any]] = ContextVar("found_classes")


class Refusal(Exception):
    """A value that cannot be stored. The encoder adds its path."""


def add_old_name(cls: type, name: str) -> None:
    """From now on `name` finds the class, and the class is stored under it."""
    for other, earlier in list(_old_names.items()):
        if earlier == name and name_of(other) != name_of(cls):
            del _old_names[other]
    _moved_classes[name], _old_names[cls] = cls, name


def stored_name(cls: type) -> str:
    name = _old_names.get(cls) or name_of(cls)
    if named_class(name) is None:
        _local_classes[name] = cls
    return name


def class_name(cls: type) -> str:
    """A name under which `find_class` gives back this class, or a later definition of it."""
    name = stored_name(cls)
    found = named_class(name) or cls
    if found is not cls:
        is_successor = name in _moved_classes or name_of(found) == name
        if not (is_successor and _can_hold(found, cls)):
            raise Refusal(f"is of the class {name}, but that name now means another class")
    return name


def _can_hold(new: type, old: type) -> bool:
    has_room = bool(new.__dictoffset__) and not issubclass(new, tuple)
    return kind_of(new) == kind_of(old) and (
        has_room or fields_of(old).keys() <= fields_of(new).keys()
    )


def are_one_class(one: type, other: type) -> bool:
    """For two classes with the same name: whether they are definitions of the same thing."""
    one, other = unparametrized(one), unparametrized(other)
    name = _old_names.get(one) or name_of(one)
    return named_class(name) is not None or _outline(one) == _outline(other)


def _outline(cls: type) -> list[Any]:
    members = cls.__members__.items() if issubclass(cls, Enum) else ()
    values = [(name, m._value_ if type(m._value_) in (str, int) else None) for name, m in members]
    return [list(map(name_of, cls.__mro__)), list(fields_of(cls)), values]


def find_class(name: str, is_right_kind: Callable[[type], bool]) -> Any:
    known = found_classes.get({})
    if (found := known.get((expect(str, name), is_right_kind))) is not None:
        return found
    if (found := loaded_class(name)) is None:
        cure = "run the function that defines it" if "<locals>" in name else "import its module"
        raise Unserializable(
            f"the stored value needs the class {name!r}; {cure} before restoring or,"
            f' if it moved, call casstore.register(cls, name="{name}")'
        )
    if not is_right_kind(found):
        raise Unserializable(f"{name!r} is not the kind of class that the value was saved from")
    known[name, is_right_kind] = found
    return found


def loaded_class(name: str) -> type | None:
    if (found := _known_class(name)) is not None:
        return found
    _import_if_lazy(name.partition(":")[0])
    return named_class(name) or _search(name)


def loaded_object(name: str) -> Any:
    """Like `loaded_class`, for what else a module can name, such as a function or a TypeVar."""
    module, _, qualname = name.partition(":")
    _import_if_lazy(module)
    if (found := in_modules(name)) is not None:
        return found
    others = {
        id(found): found
        for other in list(sys.modules)
        if (found := in_modules(f"{other}:{qualname}")) is not None
        and could_be_imported_as(other, module)
    }
    return others.popitem()[1] if len(others) == 1 else None


def named_class(name: str) -> type | None:
    found = _moved_classes.get(name) or in_modules(name)
    return found if issubclass(type(found), type) else None


def _known_class(name: str) -> type | None:
    if (found := named_class(name)) is not None or (found := _local_classes.get(name)) is None:
        return found
    outline = _outline(found)
    return next((c for c in reversed(definitions_of(found)) if _outline(c) == outline), found)


def _import_if_lazy(module: str) -> None:
    parts = module.split(".")
    is_listed = f"{module}.".startswith(_LAZY_NAMESPACES) and parts[0] in sys.modules
    if is_listed and all(part.isidentifier() and not part.startswith("__") for part in parts):
        with suppress(ImportError):  # the search for the class then says what is missing
            importlib.import_module(module)


def _search(name: str) -> type | None:
    """For a class that its module does not name, or whose file was loaded under another name."""
    count, present = _other_names.get(name, (0, ""))
    if count == len(sys.modules) and (found := _known_class(present)) is not None:
        return found
    module, _, qualname = name.partition(":")
    classes = {name_of(cls): cls for cls in classes_called(qualname)}
    if (present := name) not in classes:
        others = [n for n in classes if could_be_imported_as(n.partition(":")[0], module)]
        if len(others) != 1:
            return None
        _other_names[name] = len(sys.modules), (present := others[0])
    _local_classes.setdefault(present, classes[present])
    return _known_class(present)
