"""What the class names in stored values mean in this process, for comparing the values."""

from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple

from .._errors import Unserializable
from .classes import attributes_of, registration_of
from .kinds import kind_of, unparametrized
from .loaded import classes_called
from .models import model_class
from .naming import loaded_class, loaded_object, name_of
from .tree import expect


class Present(NamedTuple):
    name: str
    cls: type | None = None
    has_functions: bool = False  # it is stored as whatever a registered function returns


class PresentNames:
    """Keeps its first answer for each name, so that digests made at different times agree."""

    def __init__(self, *, without_modules: bool) -> None:
        self._without_modules = without_modules
        self._known: dict[tuple[str, bool], Present] = {}

    def of_class(self, name: str, recipe: Any = None) -> Present:
        return self._once(name, False, lambda: self._class(name, recipe))

    def of_registered(self, name: str) -> Present:
        return self._once(name, True, lambda: self._registered(name))

    def rename(self, name: str) -> str:
        return self.of_class(name).name

    def _once(self, name: str, is_registered: bool, find: Callable[[], Present]) -> Present:
        key = expect(str, name), is_registered
        return self._known.get(key) or self._known.setdefault(key, find())

    def _registered(self, name: str) -> Present:
        if (registration := registration_of(name)) is None:
            return self.of_class(name)
        cls, encode, _ = registration
        return Present(self._spelled(name_of(cls)), cls, encode is not attributes_of)

    def _class(self, name: str, recipe: Any) -> Present:
        origin, bracket, parameters = name.partition("[")
        if recipe:
            with suppress(Unserializable):
                cls = model_class(name, recipe)
                if unparametrized(cls) is not cls:
                    return Present(self._spelled(name_of(cls)), cls)
        if bracket:  # a generic model's name is the same with or without its recipe
            found = self.of_class(origin)
            return Present(found.name + bracket + parameters, found.cls)
        if (cls := loaded_class(name) or self._namesake(name)) is not None:
            return Present(self._spelled(name_of(cls)), cls)
        function = loaded_object(name)
        return Present(self._spelled(name_of(function) if type(function) is FunctionType else name))

    def _namesake(self, name: str) -> type | None:
        """The class whose defaults and caches to go by, if modules do not count."""
        if not self._without_modules:
            return None
        found = {name_of(c): c for c in classes_called(name.partition(":")[2]) if kind_of(c)}
        return found.popitem()[1] if len(found) == 1 else None

    def _spelled(self, name: str) -> str:
        return name.split(":", 1)[-1] if self._without_modules else name
