"""Refuses a bad operation before any of its batch has run."""

import sys
from collections.abc import Mapping
from numbers import Real

from langgraph.store.base import GetOp, ListNamespacesOp, PutOp, SearchOp, TTLConfig

from ... import InvalidInput
from .filters import check_filter


def no_vector_search(argument: str) -> InvalidInput:
    return InvalidInput(
        f"CasstoreStore has no vector search, so it takes no {argument}=; search by namespace and"
        " filter=, or use a store that has an index"
    )


def check_ttl_config(config: TTLConfig) -> None:
    known = TTLConfig.__annotations__.keys()
    if not isinstance(config, Mapping) or config.keys() - known:
        raise InvalidInput(f"ttl must be a dict with any of {', '.join(known)}, not {config!r}")
    _check_ttl(config.get("default_ttl"))


def check_op(op: object) -> None:
    if isinstance(op, PutOp):
        if op.value is not None and not isinstance(op.value, Mapping):
            raise InvalidInput(f"a memory's value must be a dict, not {type(op.value).__name__}")
        _check_ttl(op.ttl)
    elif isinstance(op, SearchOp):
        if op.query:
            raise no_vector_search("query")
        if not isinstance(op.filter, Mapping | None):
            raise InvalidInput(f"a filter must be a dict, not {type(op.filter).__name__}")
        check_filter(op.filter or {})
        _check_counts(limit=op.limit, offset=op.offset)
    elif isinstance(op, ListNamespacesOp):
        for match_type, path in op.match_conditions or ():
            if match_type not in ("prefix", "suffix"):
                raise InvalidInput(f"a match_type is 'prefix' or 'suffix', not {match_type!r}")
            if isinstance(path, str):
                raise InvalidInput(f"a {match_type} is a tuple of str, not {path!r}")
        _check_counts(limit=op.limit, offset=op.offset, max_depth=op.max_depth or 0)
    elif not isinstance(op, GetOp):
        raise InvalidInput(f"a batch holds LangGraph's store operations, not {type(op).__name__}")


def _check_ttl(ttl: object) -> None:
    is_minutes = isinstance(ttl, Real) and not isinstance(ttl, bool) and 0 <= float(ttl) < 1e18
    if ttl is not None and not is_minutes:
        raise InvalidInput(f"a ttl is a number of minutes from 0 up, or None, not {ttl!r}")


def _check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or not 0 <= count <= sys.maxsize:
            raise InvalidInput(f"{name} must be a whole number from 0 up, not {count!r}")
