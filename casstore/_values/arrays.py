"""NumPy arrays and scalars. NumPy is imported only to rebuild one."""

import ast
import math
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import ormsgpack

from .._errors import Unserializable
from .._format.tags import Tag
from .._limits import MAX_STATE_BYTES
from .naming import Refusal
from .tree import Encoded, Tagged, expect

_MAX_DESCRIPTION_BYTES = 0xFFFF
_MAX_EMPTY_ITEMS = 1 << 16  # items of no size take no stored bytes, but time to copy

_literal = lru_cache(maxsize=64)(ast.literal_eval)  # not the dtype itself, whose names can change


def array_lowering(cls: type) -> Callable[[Any], Tagged] | None:
    numpy = sys.modules.get("numpy")
    if numpy is None or cls.__module__ != "numpy":
        return None
    if issubclass(cls, numpy.generic):
        return _lower_scalar
    return _lower_array if cls is numpy.ndarray else None


def _lower_scalar(value: Any) -> Tagged:
    array = _numpy().asarray(value)
    back = array[()]
    if type(back) is not type(value) or (isinstance(value, str | bytes) and back != value):
        raise Refusal(f"is a numpy.{type(value).__name__} that an array cannot hold exactly")
    return Tagged(Tag.ARRAY_SCALAR, _dump(array))


def _lower_array(value: Any) -> Tagged:
    kind = value.dtype.kind
    if kind not in "OT":
        return Tagged(Tag.ARRAY, _dump(value))
    if kind == "T" and value.dtype != _numpy().dtype("T"):
        raise Refusal("is an array of strings with a custom missing value or coercion")
    return Tagged(Tag.OBJECT_ARRAY, [[kind, *value.shape], list(value.flat)])


def _dump(array: Any) -> bytes:
    numpy, dtype = _numpy(), array.dtype
    if array.nbytes > MAX_STATE_BYTES:
        raise Refusal(f"is an array of {array.nbytes:,} bytes; the limit is {MAX_STATE_BYTES:,}")
    if not dtype.itemsize and array.size > _MAX_EMPTY_ITEMS:
        raise Refusal(f"is an array of over {_MAX_EMPTY_ITEMS:,} items that have no size")
    is_portable = not (dtype.hasobject or dtype.metadata)
    described = _describe(dtype) if is_portable else ""
    if not is_portable or (back := _dtype(described)) != dtype or back.type is not dtype.type:
        raise Refusal(f"is an array of {dtype}, which has no portable form")
    is_fortran = bool(array.flags.f_contiguous and not array.flags.c_contiguous)
    description = ormsgpack.packb([described, array.shape, is_fortran])
    if len(description) > _MAX_DESCRIPTION_BYTES:
        raise Refusal("is an array with too many fields")
    if dtype.names:  # the gaps between fields can hold other data, such as fields left out
        array, original = numpy.zeros(array.shape, dtype, "F" if is_fortran else "C"), array
        for name in dtype.names:
            array[name] = original[name]
    flat = numpy.ascontiguousarray(array.T if is_fortran else array).reshape(-1)
    data = flat.view("u1") if array.nbytes else b""
    return b"".join((len(description).to_bytes(2), description, data))


def _describe(dtype: Any) -> str:
    if dtype.char in "qQ" and dtype.isnative:  # long long has the same size as long
        return repr(dtype.char)
    return repr(_numpy().lib.format.dtype_to_descr(dtype))


def _dtype(described: str) -> Any:
    try:
        return _numpy().lib.format.descr_to_dtype(_literal(described))
    except (SyntaxError, MemoryError) as error:
        raise ValueError("not a dtype") from error


def describe_array(payload: Encoded) -> tuple[str, list[int], bool, memoryview]:
    view = memoryview(payload)
    end = 2 + int.from_bytes(view[:2])
    described, shape, is_fortran = ormsgpack.unpackb(view[2:end])
    return described, shape, is_fortran, view[end:]


def build_array(payload: Encoded) -> Any:
    numpy = _numpy()
    described, shape, is_fortran, data = describe_array(payload)
    dtype, order = _dtype(described), "F" if is_fortran else "C"
    if dtype.hasobject:
        raise ValueError("pointers are never read from a store")
    array = numpy.ndarray(shape, dtype, buffer=data, order=order)
    if array.nbytes != len(data) or array.size > max(len(data), _MAX_EMPTY_ITEMS):
        raise ValueError("the data does not fill the shape")
    return array.copy(order)


def _build_scalar(payload: Encoded) -> Any:
    try:
        return build_array(payload)[()]
    except SystemError as error:  # NumPy's answer to a code point that does not exist
        raise ValueError("not text") from error


def _build_object_array(payload: list[Any]) -> Any:
    (kind, *shape), items = (expect(list, part) for part in payload)
    array = _numpy().empty(len(items), "T" if kind == "T" else object)
    for index, item in enumerate(items):
        array[index] = expect(str, item) if kind == "T" else item
    is_whole = math.prod(expect(int, length) for length in shape) == len(items)
    return array.reshape(shape) if is_whole else array  # a contract dropped some items


def _numpy() -> Any:
    try:
        import numpy
    except ImportError:
        raise Unserializable("the stored value needs the package numpy") from None
    return numpy


BUILDERS: dict[int, Callable[[Any], Any]] = {
    Tag.ARRAY: build_array,
    Tag.ARRAY_SCALAR: _build_scalar,
    Tag.OBJECT_ARRAY: _build_object_array,
}
