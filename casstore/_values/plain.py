"""A tree as JSON data, for people and scripts that have none of the user's classes."""

import base64
import datetime
import math
import os
import sys
from typing import Any

from .._errors import Unserializable
from .._format.folders import DIRECTORY, StoredFolder
from .._format.framing import parsing
from .._format.tags import Tag
from .arrays import describe_array
from .decode import BUILDERS, decode
from .encode import Encoder
from .hints import show
from .listing import read_entries
from .pandas.plain import TAGS as PANDAS_TAGS
from .pandas.plain import plain_pandas
from .tree import Tagged, children, contents, is_secret
from .zones import at_fixed_offset

MASK = "<sealed>"

_NAMED_TAGS = {
    *(Tag.NAMED_TUPLE, Tag.DATACLASS, Tag.PYDANTIC, Tag.REGISTERED, Tag.FRAMEWORK_OBJECT),
    *(Tag.ATTRS, Tag.EXCEPTION, Tag.HTTP_MESSAGE),
}
_LANGGRAPH_NAMED_TAGS = {Tag.LANGGRAPH_KWARGS, Tag.LANGGRAPH_PYDANTIC_V1, Tag.LANGGRAPH_PYDANTIC_V2}
_UNPRINTABLE = 10**sys.int_info.default_max_str_digits  # Python neither prints nor parses it

# Showing a time must not need the library that its zone is from.
_BUILDERS = {
    **BUILDERS,
    Tag.PYDANTIC_TIMEZONE: lambda seconds: datetime.timezone(datetime.timedelta(seconds=seconds)),
    Tag.ZONED_TIME: at_fixed_offset,
}


def to_plain(tree: Any) -> Any:
    """JSON values map to themselves. An object becomes its fields and a "$type"."""
    with parsing("a stored value"):
        try:
            return _plain(tree)
        except RecursionError:
            raise Unserializable("the stored value nests too deeply to show") from None


def _plain(tree: Any) -> Any:
    if type(tree) is list:
        return [_plain(item) for item in tree]
    if (pairs := children(tree)) is not None:
        return _mapping([(_plain(key), _plain(child)) for key, child in pairs])
    if type(tree) is bytes:
        return {"$bytes": base64.b64encode(tree).decode()}
    if type(tree) is tuple:  # a key in LangGraph's encoding
        return _plain(list(tree))
    return _node(tree) if type(tree) is Tagged else tree


def _mapping(pairs: list[tuple[Any, Any]]) -> Any:
    if all(type(key) in (str, int) for key, _ in pairs):
        mapping = {str(key): value for key, value in pairs}
        if len(mapping) == len(pairs):
            return mapping
    return {"$map": [list(pair) for pair in pairs]}


def _node(node: Tagged) -> Any:
    tag, payload = node
    if tag == Tag.SEALED:
        return MASK
    if is_secret(node):
        return _plain(payload[-1])
    if tag == Tag.CHAIN_MAP:
        return _plain(payload)
    if tag in PANDAS_TAGS:
        return plain_pandas(node, _plain)
    if inner := contents(node):
        content = _plain(inner[0])
        if tag in _NAMED_TAGS:
            return _typed(payload[0].rpartition(":")[2], content)
        return _typed(payload[1], content) if tag in _LANGGRAPH_NAMED_TAGS else content
    if tag == Tag.FOLDER:
        return _folder(StoredFolder.of(payload))
    if tag == Tag.ENUM:
        return _plain(payload[1])
    if tag in (Tag.CLASS, Tag.TEXTUAL, Tag.LANGCHAIN_TEXT, Tag.ZONE_INFO, Tag.PYDANTIC_TIMEZONE):
        return _plain(payload[-1] if type(payload) is list else payload)
    if tag == Tag.OTHER_ZONE:
        return _typed("tzinfo", _plain(payload))
    if tag == Tag.REFERENCE:
        return show(payload)
    if tag == Tag.LANGGRAPH_METHOD:
        return _plain(payload[2])
    if tag in (Tag.ARRAY, Tag.ARRAY_SCALAR):
        return _array(node)
    if tag in (Tag.RANGE, Tag.FRACTION) and dict in map(type, parts := _plain(payload)):
        return _typed("range" if tag == Tag.RANGE else "Fraction", parts)  # a part is unprintable
    if Tag.BIG_INT <= tag < Tag.ENUM or tag == Tag.ZONED_TIME:
        return _scalar(decode(Encoder().encode(node), builders=_BUILDERS))
    return {"$type": f"extension {tag}", "value": _plain(payload)}


def _folder(stored: StoredFolder) -> dict[str, Any]:
    """Each file's size, by its path."""
    entries = read_entries(stored, None)
    files = {os.fsdecode(e.name): e.size for e in entries if e.name and e.kind != DIRECTORY}
    plain = {"$type": "Folder", "path": os.fsdecode(stored.path), "files": files}
    sealed = sum(not entry.name for entry in entries)
    return plain | ({"sealed": sealed} if sealed else {})


def _typed(name: str, content: Any) -> dict[str, Any]:
    if type(content) is dict and "$type" not in content:
        return {"$type": name, **content}
    return {"$type": name, "value": content}


def _scalar(value: Any) -> Any:
    if type(value) is int:
        return value if abs(value) < _UNPRINTABLE else {"$type": "int", "value": hex(value)}
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def _array(node: Tagged) -> Any:
    described, shape, is_fortran, data = describe_array(node.payload)
    dtype = described.strip("'")
    code = _NATIVE_CODES.get(dtype)
    if code and not is_fortran and math.prod(shape):
        return data.cast(code, shape).tolist()  # type: ignore[call-overload]
    return {
        "$type": "ndarray",
        "dtype": dtype,
        "shape": shape,
        "order": "F" if is_fortran else "C",
        "data": base64.b64encode(data).decode(),
    }


# The dtypes that Python reads without NumPy, on a little-endian machine.
_NATIVE_CODES = {
    "|b1": "?",
    "|i1": "b",
    "|u1": "B",
    "<i2": "h",
    "<u2": "H",
    "<i4": "i",
    "<u4": "I",
    "<i8": "q",
    "<u8": "Q",
    "<f4": "f",
    "<f8": "d",
}
