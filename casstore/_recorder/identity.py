"""What makes two calls the same. No hash of it is stored: it is worked out from the arguments."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ormsgpack
from blake3 import blake3

from .._errors import InvalidInput, MissingKey, Unserializable
from .._format.framing import parsing
from .._format.tags import Tag
from .._limits import check_name
from .._values.encode import encode_in_memory
from .._values.tree import Encoded, Tagged, Unseal, children, read_tree
from . import entries

_RECEIVERS = ("self", "cls")
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


@dataclass(frozen=True)
class Spec:
    """A recorded function, and what its decorator said."""

    function: Callable[..., Any]
    type: str
    name: str
    signature: inspect.Signature
    version: str | int | None = None
    ignore: frozenset[str] = frozenset()
    pure: bool = False
    business_id: Callable[..., Any] | None = None
    reconcile: Callable[..., Any] | None = None
    derived_name: bool = False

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
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(
                f"{name!r} is a generator, which cannot be replayed; return a list, or record the"
                " function that consumes it"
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

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound

    def identifying(self, bound: inspect.BoundArguments) -> dict[str, Any]:
        """The arguments that count, by name, however the caller spelled them."""
        arguments = {}
        for at, (name, value) in enumerate(bound.arguments.items()):
            parameter = self.signature.parameters[name]
            if name in self.ignore:
                continue
            if parameter.kind is parameter.VAR_KEYWORD:
                for key in sorted(value.keys() - self.ignore):
                    arguments[f"**{key}" if key in self.signature.parameters else key] = value[key]
            elif at == 0 and name in _RECEIVERS:
                # A client object cannot be stored, but a data class says which one is meant.
                if self.type != entries.EFFECT and is_storable(value):
                    arguments[name] = value
            elif value is not parameter.default or is_storable(value):  # a sentinel is neither
                arguments[name] = value
        return arguments


def is_storable(value: Any) -> bool:
    try:
        encode_in_memory(value)
    except Unserializable:
        return False
    return True


def call_beside(function: Callable[..., Any], bound: inspect.BoundArguments) -> Any:
    """Call an effect's `id` or `reconcile`, which may take just some of its arguments, by name."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    if parameters and all(p.kind in by_name and p.name in bound.arguments for p in parameters):
        return function(**{p.name: bound.arguments[p.name] for p in parameters})
    return function(*bound.args, **bound.kwargs)


def argument_digests(data: Encoded | None, unseal: Unseal | None) -> dict[str, bytes]:
    """Each ignores the order of dicts and sets, and which key sealed the argument."""
    if data is None:
        return {}
    with parsing("a call's arguments"):
        tree = read_tree(data, unseal or _no_key)
        return {str(name): fingerprint(value) for name, value in children(tree) or ()}


def identity_of(name: str, version: object, digests: dict[str, bytes]) -> bytes:
    return blake3(encode_in_memory([name, version, sorted(map(list, digests.items()))])).digest(16)


def differing(ours: dict[str, bytes], theirs: dict[str, bytes]) -> list[str]:
    return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]


def fingerprint(tree: Any) -> bytes:
    return blake3(_canonical(tree)).digest(16)


def _canonical(tree: Any) -> bytes:
    try:
        return ormsgpack.packb(tree, option=ormsgpack.OPT_SORT_KEYS)
    except ormsgpack.MsgpackEncodeError:
        pass  # it holds a Tagged node
    if type(tree) is list:
        return _extension(Tag.DEQUE, list(map(_canonical, tree)))
    if (pairs := children(tree)) is not None:
        return _extension(Tag.MAP, sorted(_canonical(key) + _canonical(v) for key, v in pairs))
    assert type(tree) is Tagged
    tag, payload = tree
    if tag in (Tag.SET, Tag.FROZENSET):
        return _extension(tag, sorted(map(_canonical, payload)))
    if tag == Tag.ORDERED_DICT:
        payload = [list(pair) for pair in children(payload) or ()]
    elif tag == Tag.PYDANTIC:
        payload = payload[:2]  # not which fields were spelled out
    return _extension(tag, [b"tag", _canonical(payload)])


def _extension(tag: int, parts: list[bytes]) -> bytes:
    return ormsgpack.packb(ormsgpack.Ext(tag, ormsgpack.packb(parts)))


def _no_key(payload: Any) -> bytes:
    raise MissingKey("the run's log is encrypted; open the store with key=")
