"""Searches what the process has already loaded, without running any of it."""

import os
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any


def name_of(named: Any) -> str:
    """Of a class or a function."""
    module = "__main__" if named.__module__ == "__mp_main__" else named.__module__
    return f"{module}:{named.__qualname__}"


def in_modules(name: str) -> Any:
    module, _, qualname = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = _member(found, part)
    return found


def _member(holder: Any, name: str) -> Any:
    # Neither getattr nor isinstance: a lazy module or a proxy would run its code for those.
    if not issubclass(type(holder), (ModuleType, type)):
        return None
    return object.__getattribute__(holder, "__dict__").get(name)


def classes_called(qualname: str) -> list[type]:
    """Of every module, also those that it does not name. This walks all classes, so it is slow."""
    pending, seen, found = [object], set(), []
    while pending:
        for cls in type.__subclasses__(pending.pop()):
            if id(cls) not in seen:
                seen.add(id(cls))
                pending.append(cls)
                if cls.__qualname__ == qualname:
                    found.append(cls)
    return found


def definitions_of(cls: type) -> list[type]:
    """The classes of the same name and ancestry, oldest first."""
    base, qualname = cls.__base__, cls.__qualname__
    if base is None or in_modules(name_of(cls)) is cls:
        return [cls]
    siblings: list[type] = []
    for parent in definitions_of(base):
        siblings += type.__subclasses__(parent)
    return [c for c in siblings if c.__qualname__ == qualname and c.__module__ == cls.__module__]


def could_be_imported_as(module: str, other: str) -> bool:
    """Whether the file of a loaded module is the user's own, and `other` could have named it."""
    file = _member(sys.modules.get(module), "__file__")
    if type(file) is not str:
        return False
    path = Path(os.path.abspath(file)).with_suffix("")
    parts = path.parent.parts if path.name == "__init__" else path.parts
    wanted = tuple(other.split("."))
    if other != "__main__" and parts[-len(wanted) :] != wanted:
        return False
    is_library = any(map(path.resolve().is_relative_to, _library_folders()))
    return module == "__main__" or not (is_library or {"site-packages", "dist-packages"} & {*parts})


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")]
    return [Path(folder).resolve() for folder in folders + site.getsitepackages()]
