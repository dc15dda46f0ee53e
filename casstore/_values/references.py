"""Classes, type hints, functions and sentinels as a call's arguments, where they count by name."""

from typing import Any

from .._format.tags import Tag
from .classes import held_attributes
from .folder import Folder
from .hints import is_hint, spell
from .kinds import is_plain_class
from .loaded import in_modules
from .naming import name_of, stored_name
from .tree import Tagged

# A class with any other method does something, so its instances may differ though they look alike.
_SENTINEL_MEMBERS = {
    *("__new__", "__init__", "__bool__", "__repr__", "__str__", "__eq__", "__ne__", "__hash__"),
    *("__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__dict__", "__weakref__"),
    *("__get_pydantic_core_schema__", "__get_pydantic_json_schema__"),
}


def lower_reference(value: Any) -> Tagged | None:
    if value is ... or is_hint(value):
        return Tagged(Tag.REFERENCE, spell(value))
    if type(value) is Folder:  # it counts by its role
        return Tagged(Tag.REFERENCE, {"class": stored_name(Folder)})
    if is_sentinel(value):
        return Tagged(Tag.REFERENCE, {"class": stored_name(type(value))})
    if _is_named_function(value):
        return Tagged(Tag.REFERENCE, name_of(value))
    return None


def _is_named_function(value: Any) -> bool:
    has_name = callable(value) and hasattr(value, "__qualname__") and hasattr(value, "__module__")
    return has_name and in_modules(name_of(value)) is value


def is_sentinel(value: Any) -> bool:
    """Whether it is a marker such as an SDK's "not given": its class is all that there is to it."""
    cls: type = type(value)
    if not is_plain_class(cls):
        return value is ...
    methods = {
        name
        for base in cls.__mro__[:-1]
        for name, member in vars(base).items()
        if callable(member) or hasattr(type(member), "__get__") or not name.startswith("_")
    }
    is_marked = bool(methods & {"__bool__", "__repr__"})
    if not (is_marked and methods <= _SENTINEL_MEMBERS):
        return False
    return held_attributes(value).keys() <= {"__module__"}  # which SDKs set on what they export
