"""Exactness as the interface defines it: equal, of the same types all the way down, in order."""

import collections
import dataclasses
import datetime
import decimal
import enum
import struct
import types

import numpy as np
import pydantic

import casstore


def assert_same(got, wanted):
    assert fingerprint(got) == fingerprint(wanted)


def fingerprint(value):
    return type(value), _content(value)


def _each(values):
    return [fingerprint(value) for value in values]


def _content(value):
    match value:
        case enum.Enum():
            return id(value)
        case np.ndarray() if value.dtype.kind in "OT":
            return value.dtype, value.shape, _each(value.flat)
        case np.ndarray() | np.generic() if value.dtype.names:
            return value.dtype, value.shape, _each(value[name] for name in value.dtype.names)
        case np.ndarray() | np.generic():
            return value.dtype, value.dtype.type, value.shape, value.tobytes()
        case float():
            return struct.pack("d", value)
        case complex():
            return _each([value.real, value.imag])
        case decimal.Decimal():
            return value.as_tuple()
        case datetime.datetime() | datetime.time() | datetime.tzinfo() | range():
            return repr(value)
        case casstore.Secret() | pydantic.SecretStr() | pydantic.SecretBytes():
            return fingerprint(value.get_secret_value())
        case pydantic.BaseModel():
            parts = value.__dict__, value.__pydantic_extra__, value.__pydantic_private__
            return _each(parts), value.model_fields_set
        case collections.ChainMap():
            return _each(value.maps)
        case collections.UserDict() | collections.UserList():
            return fingerprint(value.data)
        case dict():
            factory = getattr(value, "default_factory", None)
            return factory, _each(value), _each(value.values())
        case set() | frozenset():
            return sorted(map(repr, _each(value)))
        case list() | tuple() | collections.deque():
            return getattr(value, "maxlen", None), _each(value)
        case types.SimpleNamespace():
            return fingerprint(vars(value))
    if dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return _each(fields), list(getattr(value, "__dict__", ()))
    return value
