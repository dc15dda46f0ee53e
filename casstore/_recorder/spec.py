"""A recorded function, what its decorator said, and which of its arguments are stored."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol

import ormsgpack

from .._errors import InvalidInput, Unserializable
from .._format.tags import FORMAT_1_TAGS
from .._guard import Guard
from .._limits import check_name
from .._values.encode import Encoder
from .._values.references import is_sentinel, lower_reference
from . import entries

StreamKind = Literal["sync", "async"]

_RECEIVERS = ("self", "cls")
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Packing(Protocol):
    """Stores a stream's items, which nobody changes, as one value that is not a list of them."""

    def pack(self, items: list[Any], guard: Guard, *, is_cut: bool) -> Any: ...
    def unpack(self, value: Any) -> list[Any]: ...


@dataclass(frozen=True)
class Spec:
    function: Callable[..., Any]
    type: str
    name: str
    signature: inspect.Signature
    version: str | int | None = None
    ignore: frozenset[str] = frozenset()
    pure: bool = False
    key: Callable[..., Any] | None = None
    transient: tuple[Any, ...] = ()  # exception classes
    packing: Packing | None = None
    business_id: Callable[..., Any] | None = None
    reconcile: Callable[..., Any] | None = None
    derived_name: bool = False
    cure: str = "give the tool a key= that leaves it out"  # for a value that is new at each start
    is_agent_call: bool = False  # an adapter makes it for an agent's model or tool

    @classmethod
    def of(
        cls,
        function: Callable[..., Any],
        type: str,
        name: str | None = None,
        version: str | int | None = None,
        ignore: Iterable[str] = (),
        **options: Any,
    ) -> "Spec":
        if not callable(function):
            raise InvalidInput(f"a {type} must be a function; pass the options by keyword")
        derived = name is None
        if name is None:
            name = getattr(function, "__qualname__", "").rpartition("<locals>.")[2]
        check_name(name, f"{type}'s name")
        if type == entries.EFFECT and stream_kind(function):
            raise InvalidInput(
                f"{name!r} is a generator, so it cannot be an effect; make the irreversible part an"
                " effect of its own, and call that from a tool that streams"
            )
        if not isinstance(version, str | int | None):
            raise InvalidInput(f"the version of {name!r} must be a str or an int")
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # some built-in functions have none
            signature = _ANY_ARGUMENTS
        ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)
        takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        if not takes_any and (unknown := ignored - signature.parameters.keys()):
            raise InvalidInput(f"{name!r} has no parameter {min(unknown)!r} to ignore")
        return cls(
            function, type, name, signature, version, ignored, derived_name=derived, **options
        )

    @cached_property
    def origin(self) -> object:
        """Tells apart functions whose derived names are the same. It is never stored."""
        function = inspect.unwrap(self.function)
        code = getattr(function, "__code__", None) if self.name.endswith("<lambda>") else None
        return getattr(function, "__module__", None), getattr(function, "__qualname__", None), code

    @cached_property
    def wraps_async(self) -> bool:
        return is_async(inspect.unwrap(self.function))

    @cached_property
    def receiver_name(self) -> str | None:
        first = next(iter(self.signature.parameters), None)
        return first if first in _RECEIVERS else None

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound

    def stored(self, bound: inspect.BoundArguments) -> tuple[dict[str, Any], set[str]]:
        """The arguments to store, by name, and the defaults among them that format 1 left out."""
        arguments, newer_defaults = {}, set()
        for name, value in bound.arguments.items():
            parameter = self.signature.parameters[name]
            if name in self.ignore:
                continue
            if parameter.kind is parameter.VAR_KEYWORD:
                for key in sorted(value.keys() - self.ignore):
                    arguments[f"**{key}" if key in self.signature.parameters else key] = value[key]
            elif name == self.receiver_name:
                if self.type != entries.EFFECT and _is_format_1(value):
                    arguments[name] = value  # a data class says which one is meant
            elif value is not parameter.default or _is_format_1(value):
                arguments[name] = value
            elif not is_sentinel(value) and lower_reference(value):
                arguments[name] = value  # such as a class, of which only the name is stored
                newer_defaults.add(name)
        return arguments, newer_defaults

    def unstored_receiver(self, bound: inspect.BoundArguments, stored: dict[str, Any]) -> object:
        """The object whose method this is, if nothing says that all its kind may share calls."""
        name = self.receiver_name
        if self.key or self.type == entries.EFFECT or name in stored or "self" in self.ignore:
            return None
        if name is None:
            return getattr(self.function, "__self__", None)
        return None if name in self.ignore else bound.arguments[name]


def is_async(function: object) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def stream_kind(function: object) -> StreamKind | None:
    if inspect.isgeneratorfunction(function):
        return "sync"
    return "async" if inspect.isasyncgenfunction(function) else None


def encoded_argument(value: Any) -> bytes | None:
    """None if it cannot be stored. Secrets stay in clear, so these bytes are never stored."""
    try:
        return Encoder(ormsgpack.Fragment, lower_reference).encode(value)
    except Unserializable:
        return None


def _is_format_1(value: Any) -> bool:
    """An object that only later became storable may hold a key that was never to be stored."""
    encoder = Encoder(ormsgpack.Fragment)
    try:
        encoder.encode(value)
    except Unserializable:
        return False
    return encoder.tags <= FORMAT_1_TAGS


def call_beside(function: Callable[..., Any], bound: inspect.BoundArguments) -> Any:
    """Call a `key`, `id` or `reconcile`, which takes all the arguments, or some of them by name."""
    arguments = dict(bound.arguments)
    for name, parameter in bound.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments = arguments[name] | arguments
    if (names := taken_by_name(function, arguments)) is not None:
        return function(**{name: arguments[name] for name in names})
    return function(*bound.args, **bound.kwargs)


def taken_by_name(function: Callable[..., Any], available: Iterable[str]) -> list[str] | None:
    """The names of its parameters, or None unless `available` has them all."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return None
    is_by_name = all(parameter.kind in _BY_NAME for parameter in parameters.values())
    return list(parameters) if is_by_name and parameters.keys() <= set(available) else None
