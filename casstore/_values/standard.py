"""The standard library's types, and pydantic's small ones, each with its way back."""

import collections
import datetime
import decimal
import fractions
import importlib
import operator
import sys
import types
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

from .._errors import Unserializable
from .._format.framing import from_utf8
from .._format.tags import Tag
from .kinds import is_data_class
from .naming import Refusal, class_name, find_class
from .secret import Secret
from .tree import Tagged, expect

_FACTORIES: dict[str, type] = {
    cls.__name__: cls
    for cls in (
        *(bool, int, float, str, bytes, list, tuple, dict, set, frozenset, decimal.Decimal),
        *(collections.Counter, collections.OrderedDict, collections.deque),
    )
}

# Classes whose str() is their whole value. Stored bytes can cause an import of these modules alone.
_TEXTUAL = {
    "pathlib": ("PurePosixPath", "PureWindowsPath", "PosixPath"),
    "ipaddress": tuple(
        f"IPv{version}{kind}" for version in "46" for kind in ("Address", "Network", "Interface")
    ),
    "collections": ("UserString",),
    "pydantic": ("AnyUrl", "AnyHttpUrl", "HttpUrl", "FileUrl"),
}
_LANGCHAIN_TEXT = ("langchain_core.messages.base", "TextAccessor")  # the type of `message.text`
_PYDANTIC_SECRETS = ("SecretStr", "SecretBytes")


def _lower_default_dict(value: collections.defaultdict[Any, Any]) -> list[Any]:
    factory: Any = value.default_factory
    if factory is None:
        name = None
    elif isinstance(factory, type) and _FACTORIES.get(factory.__name__) is factory:
        name = factory.__name__
    elif isinstance(factory, type) and is_data_class(factory):
        name = class_name(factory)
    else:
        raise Refusal("is a defaultdict whose factory is not a built-in type or a data class")
    return [name, dict(value)]


def _build_default_dict(payload: list[Any]) -> Any:
    name, items = payload
    factory = None if name is None else _FACTORIES.get(name) or find_class(name, is_data_class)
    return collections.defaultdict(factory, expect(dict, items))


def _lower_zone(zone: zoneinfo.ZoneInfo) -> str:
    if zone.key is None:
        raise Refusal("is a ZoneInfo that was read from a file and has no key")
    zoneinfo.ZoneInfo(zone.key)  # from_file takes any key, even one that cannot be loaded
    return zone.key


def build_zone_info(key: str) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(key)
    except (zoneinfo.ZoneInfoNotFoundError, OSError):
        raise Unserializable(f"this machine lacks the time zone {key!r}; install tzdata") from None


def _data(wrapper: Any, kind: type) -> Any:
    if type(wrapper.data) is not kind:
        raise Refusal(f"is a {type(wrapper).__name__} whose data is not a plain {kind.__name__}")
    return wrapper.data


def _build_counter(counts: dict[Any, Any]) -> Any:
    counter: collections.Counter[Any] = collections.Counter()
    dict.update(counter, counts)
    return counter


def _build_secret(payload: list[Any]) -> Any:
    name, value = payload
    is_pydantic = expect(str, name) in _PYDANTIC_SECRETS
    return library_class("pydantic", name)(value) if is_pydantic else Secret(value)


def _url_text(url: Any) -> str:
    text = str(url)
    if str(type(url)(text)) != text:
        raise Refusal(f"is a {type(url).__name__} that would change on being parsed again")
    return text


def _build_textual(payload: list[Any]) -> Any:
    module, name, text = payload
    if expect(str, name) not in _TEXTUAL[module]:
        raise ValueError("not a textual class")
    return library_class(module, name)(expect(str, text))


def library_class(module: str, name: str) -> Any:
    return getattr(library_module(module), name)


def library_module(module: str) -> Any:
    """Its name must come from casstore's code, never from stored bytes."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Unserializable(f"the stored value needs the package {module}") from None


def _attributes(*names: str) -> Callable[[Any], list[Any]]:
    getter = operator.attrgetter(*names)
    return lambda value: list(getter(value))


def _spread(cls: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    return lambda payload: cls(*payload)


def _with_fold(cls: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    return lambda payload: cls(*payload[:-1], fold=payload[-1])


_DATE = ("year", "month", "day")
_TIME = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")

CONVERSIONS: dict[type, tuple[Tag, Callable[[Any], Any], Callable[[Any], Any]]] = {
    int: (
        Tag.BIG_INT,
        lambda number: number.to_bytes(number.bit_length() // 8 + 1, signed=True),
        lambda data: int.from_bytes(data, signed=True),
    ),
    complex: (Tag.COMPLEX, _attributes("real", "imag"), _spread(complex)),
    range: (Tag.RANGE, _attributes("start", "stop", "step"), _spread(range)),
    tuple: (Tag.TUPLE, list, tuple),
    set: (Tag.SET, list, set),
    frozenset: (Tag.FROZENSET, list, frozenset),
    decimal.Decimal: (Tag.DECIMAL, str, decimal.Decimal),
    fractions.Fraction: (
        Tag.FRACTION,
        _attributes("numerator", "denominator"),
        lambda payload: fractions.Fraction(expect(int, payload[0]), expect(int, payload[1])),
    ),
    uuid.UUID: (Tag.UUID, lambda value: value.bytes, lambda data: uuid.UUID(bytes=data)),
    datetime.date: (Tag.DATE, _attributes(*_DATE), _spread(datetime.date)),
    datetime.time: (Tag.TIME, _attributes(*_TIME), _with_fold(datetime.time)),
    datetime.datetime: (Tag.DATETIME, _attributes(*_DATE, *_TIME), _with_fold(datetime.datetime)),
    datetime.timedelta: (
        Tag.TIMEDELTA,
        _attributes("days", "seconds", "microseconds"),
        _spread(datetime.timedelta),
    ),
    datetime.timezone: (
        Tag.TIMEZONE,
        lambda zone: list(zone.__getinitargs__()),
        _spread(datetime.timezone),
    ),
    zoneinfo.ZoneInfo: (Tag.ZONE_INFO, _lower_zone, build_zone_info),
    collections.OrderedDict: (
        Tag.ORDERED_DICT,
        lambda value: dict(value.items()),
        collections.OrderedDict,
    ),
    collections.Counter: (Tag.COUNTER, dict, _build_counter),
    collections.defaultdict: (Tag.DEFAULT_DICT, _lower_default_dict, _build_default_dict),
    collections.deque: (
        Tag.DEQUE,
        lambda value: [value.maxlen, list(value)],
        lambda payload: collections.deque(expect(list, payload[1]), payload[0]),
    ),
    collections.ChainMap: (Tag.CHAIN_MAP, lambda value: value.maps, _spread(collections.ChainMap)),
    collections.UserDict: (Tag.USER_DICT, lambda value: _data(value, dict), collections.UserDict),
    collections.UserList: (Tag.USER_LIST, lambda value: _data(value, list), collections.UserList),
    types.SimpleNamespace: (Tag.NAMESPACE, vars, lambda names: types.SimpleNamespace(**names)),
    Secret: (Tag.SECRET, lambda secret: ["Secret", secret.get_secret_value()], _build_secret),
}

BUILDERS: dict[int, Callable[[Any], Any]] = {
    **{tag: build for tag, _, build in CONVERSIONS.values()},
    Tag.SURROGATE_TEXT: from_utf8,
    Tag.MAP: lambda flat: dict(zip(flat[::2], flat[1::2], strict=True)),
    Tag.TEXTUAL: _build_textual,
    Tag.LANGCHAIN_TEXT: lambda text: library_class(*_LANGCHAIN_TEXT)(text),
    Tag.PYDANTIC_TIMEZONE: lambda seconds: library_class("pydantic_core", "TzInfo")(seconds),
}


def standard_lowering(cls: type) -> Callable[[Any], Tagged] | None:
    if conversion := CONVERSIONS.get(cls):
        tag, take_apart, _ = conversion
        return lambda value: Tagged(tag, take_apart(value))
    package, name = str(cls.__module__).partition(".")[0], cls.__name__
    if name in _TEXTUAL.get(package, ()):
        spell = _url_text if package == "pydantic" else str
        return lambda value: Tagged(Tag.TEXTUAL, [package, name, spell(value)])
    if (cls.__module__, name) == _LANGCHAIN_TEXT:
        return lambda text: Tagged(Tag.LANGCHAIN_TEXT, str(text))
    if package == "pydantic" and name in _PYDANTIC_SECRETS:
        return lambda value: Tagged(Tag.SECRET, [name, value.get_secret_value()])
    # The first releases of pydantic 2 have this class, but give no way to make one.
    if package == "pydantic_core" and cls is getattr(sys.modules[package], "TzInfo", None):
        return lambda zone: Tagged(Tag.PYDANTIC_TIMEZONE, int(zone.utcoffset(None).total_seconds()))
    return None
