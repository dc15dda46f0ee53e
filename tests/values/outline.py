"""Describes a value as JSON data that is the same in every process, so two can compare notes."""

import contextlib
import datetime
import enum
import json
import sys

from tests.support.fresh import python

_NOT_STORED = {"__weakref__", "_metadata"}  # from 3.14, a SyntaxError holds its whole source there


def outline(value):
    """Its types and state, all the way down. It imports nothing that the value might need."""
    cls = type(value)
    if value is None or cls in (bool, int, str):
        return value
    # The module of `Box[int]` is whichever one made it first.
    origin = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls
    return [f"{origin.__module__}:{cls.__qualname__}", _content(value)]


def _content(value):
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, dict):
        return [[outline(key), outline(item)] for key, item in value.items()]
    if isinstance(value, list | tuple):
        return list(map(outline, value))
    if isinstance(value, set | frozenset):
        return sorted(json.dumps(outline(item)) for item in value)
    if isinstance(value, datetime.datetime):
        return [value.isoformat(), value.fold, outline(type(value.tzinfo).__name__)]
    state = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name, member in vars(base).items():
            if type(member).__name__ == "member_descriptor" and name not in _NOT_STORED:
                with contextlib.suppress(AttributeError):
                    state[name] = member.__get__(value)
    if isinstance(value, BaseException):
        state |= {"args": value.args, "text": str(value)}
    return _content(dict(sorted(state.items()))) if state else repr(value)


def print_restored(location, run):
    import casstore

    with casstore.open(location) as store:
        json.dump({k: outline(v) for k, v in store.run(run).restore().items()}, sys.stdout)


def assert_restores_elsewhere(store, path, state, imports):
    """The other process runs only `imports` before it restores."""
    store.run("elsewhere").save(state)
    code = f"{imports}\nimport {__name__} as o\no.print_restored({str(path)!r}, 'elsewhere')"
    restored = json.loads(python(code, path.parent))
    assert restored.keys() == state.keys()
    for name, value in state.items():
        _assert_equal(restored[name], outline(value), name)


def _assert_equal(got, wanted, name):
    """Reports the smallest part that differs."""
    if got != wanted and type(got) is type(wanted) is list and len(got) == len(wanted):
        for pair in zip(got, wanted, strict=True):
            _assert_equal(*pair, name)
    assert got == wanted, f"in {name}: {got} != {wanted}"
