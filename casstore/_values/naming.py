"""Names users' classes, and finds them again.

Stored bytes never cause an import. A name resolves only to a class that the process already has,
and only if that class is of the kind that the bytes claim.
"""

import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._errors import Unserializable
from .tree import expect

# Classes that their module does not name, such as those defined inside a function.
_local_classes: "weakref.WeakValueDictionary[str, type]" = weakref.WeakValueDictionary()


class Refusal(Exception):
    """A value that cannot be stored. The encoder adds its path."""


def name_of(cls: type) -> str:
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return f"{module}:{cls.__qualname__}"


def class_name(cls: type) -> str:
    """A name under which `find_class` gives back this very class."""
    name = name_of(cls)
    found = _in_modules(name)
    if found is None:
        _local_classes[name] = cls
    elif found is not cls:
        raise Refusal(f"is of the class {name}, but that name now means another class")
    return name


def loaded_class(name: str) -> type | None:
    found = _in_modules(expect(str, name))
    return _local_classes.get(name) if found is None else found


def find_class(name: str, is_right_kind: Callable[[type], bool]) -> Any:
    found = loaded_class(name)
    if found is None:
        found = _among_subclasses(name)
    if found is None:
        raise Unserializable(
            f"the stored value needs the class {name!r}; import its module before restoring"
        )
    if not is_right_kind(found):
        raise Unserializable(f"{name!r} is not the kind of class that the value was saved from")
    return found


def _in_modules(name: str) -> type | None:
    module, _, qualname = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        # Neither getattr nor isinstance: a lazy module or a proxy would run its code for those.
        if not issubclass(type(found), (ModuleType, type)):
            return None
        found = object.__getattribute__(found, "__dict__").get(part)
    return found if issubclass(type(found), type) else None


def _among_subclasses(name: str) -> type | None:
    qualname = name.partition(":")[2]
    pending, seen, found = [object], set(), None
    while pending:
        for cls in type.__subclasses__(pending.pop()):
            if id(cls) not in seen:
                seen.add(id(cls))
                pending.append(cls)
                if cls.__qualname__ == qualname and name_of(cls) == name:
                    found = _local_classes[name] = cls
    return found
