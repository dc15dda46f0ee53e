"""pandas' single values."""

import datetime
from typing import Any

from ..._format.tags import Tag
from ..naming import Refusal
from ..standard import library_module
from ..tree import Tagged, expect


def scalar_classes(pandas: Any) -> tuple[type, ...]:
    missing = type(pandas.NA), type(pandas.NaT)
    return (*missing, pandas.Timestamp, pandas.Timedelta, pandas.Period, pandas.Interval)


def lower_scalar(pandas: Any, value: Any) -> Tagged:
    match kind := type(value).__name__.removesuffix("Type"):
        case "Timestamp":  # the text is in UTC if there is a zone
            parts = [str(value.to_datetime64()), value.unit, value.tzinfo]
        case "Timedelta":
            parts = [int(value.to_timedelta64().view("i8")), value.unit]
        case "Period":
            parts = [str(value), value.ordinal, value.freqstr]
        case "Interval":
            parts = [value.left, value.right, value.closed]
        case _:
            return Tagged(Tag.PANDAS_SCALAR, [kind])
    if build_scalar(pandas, [kind, *parts]) != value:
        raise Refusal(f"is a pandas.{kind} that would not come back equal")
    return Tagged(Tag.PANDAS_SCALAR, [kind, *parts])


def build_scalar(pandas: Any, payload: list[Any]) -> Any:
    numpy = library_module("numpy")
    match payload:
        case ["NA" | "NaT" as kind]:
            return getattr(pandas, kind)
        case ["Timestamp", str(text), str(unit), zone]:
            return in_zone(pandas.Timestamp(numpy.datetime64(text, unit)), zone)
        case ["Timedelta", int(count), str(unit)]:
            return pandas.Timedelta(numpy.timedelta64(count, unit))
        case ["Period", _, int(ordinal), str(frequency)]:
            return pandas.Period(ordinal=ordinal, freq=frequency)
        case ["Interval", left, right, closed]:
            return pandas.Interval(left, right, expect(str, closed))
    raise ValueError("not a pandas scalar")


def in_zone(utc: Any, zone: Any) -> Any:
    if zone is None:
        return utc
    if not isinstance(zone, datetime.tzinfo):  # pandas would take text as the path of a zone file
        raise ValueError("not a time zone")
    return utc.tz_localize("UTC").tz_convert(zone)
