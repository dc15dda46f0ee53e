"""Time zones from outside the standard library, and the times that are in one.

A time is stored with its offset as well as its zone. So it comes back equal even if the zone has no
stored form, is missing in the restoring process, or has other rules there.
"""

import datetime
import re
import zoneinfo
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._errors import Unserializable
from .._format.tags import Tag
from .classes import held_attributes, is_registered, set_attributes
from .kinds import is_native_base
from .naming import Refusal, class_name, find_class
from .standard import CONVERSIONS, build_zone_info, library_class, standard_lowering
from .tree import Lower, Tagged, expect

_KEY = re.compile(r"[\w+-]+(/[\w+-]+)*")  # dateutil would open any path that it is given
_PLAIN_TYPES = {
    *(type(None), bool, int, float, str, bytes),
    *(datetime.date, datetime.timedelta, datetime.timezone),
}

# The only functions that a stored zone can call, and their modules.
_MAKERS = {
    **dict.fromkeys(("timezone", "FixedOffset", "_p"), "pytz"),
    **dict.fromkeys(("gettz", "tzutc", "tzlocal", "tzoffset", "tzstr"), "dateutil.tz"),
}


def zone_lowering(cls: type) -> Lower | None:
    """Comes before the lowering of standard types, which cannot store a time in every zone."""
    if cls is datetime.datetime or cls is datetime.time:
        return _time_lowering(cls)
    if issubclass(cls, datetime.tzinfo) and standard_lowering(cls) is None:
        return _lower_zone
    return None


def _time_lowering(cls: type) -> Lower:
    tag, take_apart, _ = CONVERSIONS[cls]
    # Many times share a zone, so each is judged once. Holding it keeps its id from being reused.
    standard: dict[int, Any] = {id(None): None}
    others: dict[int, tuple[Any, list[Any] | None]] = {}

    def lower(value: Any) -> Any:
        if (key := id(zone := value.tzinfo)) in standard or type(zone) is datetime.timezone:
            return Tagged(tag, take_apart(value))
        if key not in others:
            if _is_stored_elsewhere(zone):
                standard[key] = zone
                return Tagged(tag, take_apart(value))
            others[key] = zone, _recipe(zone)
        try:
            offset, name = value.utcoffset(), None
        except NotImplementedError:
            raise Refusal(
                f"is in a {type(zone).__qualname__}, a time zone with no offset"
            ) from None
        with suppress(NotImplementedError):
            name = value.tzname()
        return Tagged(Tag.ZONED_TIME, [value.replace(tzinfo=None), offset, name, others[key][1]])

    return lower


def _is_stored_elsewhere(zone: Any) -> bool:
    if is_registered(type(zone)):
        return True
    if type(zone) is not zoneinfo.ZoneInfo:
        return standard_lowering(type(zone)) is not None
    with suppress(Unserializable, TypeError, ValueError):  # one from a file may have any key
        return bool(build_zone_info(zone.key))
    return False


def _lower_zone(zone: Any) -> Tagged:
    if (recipe := _recipe(zone)) is None:
        raise Refusal(
            f"is a {type(zone).__qualname__}, a time zone whose rules cannot be stored;"
            " convert it or casstore.register it"
        )
    return Tagged(Tag.OTHER_ZONE, recipe)


def _recipe(zone: Any) -> list[Any] | None:
    """How to make the zone again: a library's function and its arguments, or a class and state."""
    package = type(zone).__module__.partition(".")[0]
    with suppress(Refusal, Unserializable, AttributeError, TypeError, ValueError):
        if package not in ("pytz", "dateutil"):
            recipe = _class_recipe(zone)
            _build_zone(recipe)
            return recipe
        recipe = _pytz_recipe(zone) if package == "pytz" else _dateutil_recipe(zone)
        if (back := _build_zone(recipe)) is zone or (type(back) is type(zone) and back == zone):
            return recipe
    return None


def _pytz_recipe(zone: Any) -> list[Any]:
    if zone.zone is None:
        return ["FixedOffset", zone._minutes]
    # A zone with summer time has an object for each of its offsets.
    arguments = zone.__reduce__()[1]
    return ["_p", *arguments] if len(arguments) > 1 else ["timezone", zone.zone]


def _dateutil_recipe(zone: Any) -> list[Any]:
    match kind := type(zone).__name__:
        case "tzfile":
            return ["gettz", getattr(zone, "key", None) or zone._filename.split("zoneinfo/")[-1]]
        case "tzoffset":
            return [kind, zone.tzname(None), zone.utcoffset(None)]
        case "tzstr":
            return [kind, zone._s]
    return [kind]


def _class_recipe(zone: Any) -> list[Any]:
    attributes = held_attributes(zone)
    if not _is_plain(attributes):
        raise Refusal("has attributes that might not be storable")
    key = zone.key if isinstance(zone, zoneinfo.ZoneInfo) else None
    if type(zone) is zoneinfo.ZoneInfo or not _is_zone_class(type(zone)):
        raise Refusal("keeps its rules in native code")
    return [class_name(type(zone)), attributes, key]


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if type(value) in (datetime.datetime, datetime.time):
        return _is_plain(value.tzinfo)
    return type(value) in _PLAIN_TYPES


def _is_zone_class(cls: type) -> bool:
    native = set(filter(is_native_base, cls.__mro__))
    return datetime.tzinfo in native and native <= {datetime.tzinfo, zoneinfo.ZoneInfo}


def _build_zone(recipe: list[Any]) -> Any:
    name, *arguments = expect(list, recipe)
    if expect(str, name) in _MAKERS:
        return _library_zone(name, arguments)
    if ":" not in name:
        raise ValueError("not a time zone")
    cls, (attributes, key) = find_class(name, _is_zone_class), arguments
    if not issubclass(cls, zoneinfo.ZoneInfo):
        zone = datetime.tzinfo.__new__(cls)
        set_attributes(zone, expect(dict, attributes))
        return zone
    build_zone_info(expect(str, key))  # it has the error for a key that this machine lacks
    zone = zoneinfo.ZoneInfo.__new__(cls, key)
    # There is one object for each key, so the program may be using this one already.
    set_attributes(zone, expect(dict, attributes) | held_attributes(zone))
    return zone


def _library_zone(name: str, arguments: list[Any]) -> Any:
    if name == "gettz" and not _KEY.fullmatch(expect(str, arguments[0])):
        raise ValueError("not the key of a time zone")
    zone = None
    with suppress(KeyError, OSError):  # for a key that pytz lacks, or that is too long
        zone = library_class(_MAKERS[name], name)(*arguments)
    if zone is None:
        raise Unserializable(f"this machine lacks the time zone {arguments[0]!r}")
    return zone


def at_fixed_offset(payload: list[Any]) -> Any:
    naive, offset, name, _ = payload
    if type(naive) not in (datetime.datetime, datetime.time):
        raise ValueError("not a time")
    if offset is None:
        return naive
    zone = datetime.timezone(offset) if name is None else datetime.timezone(offset, name)
    return naive.replace(tzinfo=zone)


def _build_time(payload: list[Any]) -> Any:
    fixed, recipe = at_fixed_offset(payload), payload[3]
    if recipe is not None:
        with suppress(Exception):  # the zone is missing, or its own code fails
            zoned = fixed.replace(tzinfo=_build_zone(recipe))
            if zoned.utcoffset() == fixed.utcoffset():
                return zoned
    return fixed


BUILDERS: dict[int, Callable[[Any], Any]] = {
    Tag.OTHER_ZONE: _build_zone,
    Tag.ZONED_TIME: _build_time,
}
