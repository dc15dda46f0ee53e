"""Which values pass a search's filter, and which namespaces a listing's conditions."""

import operator
from collections.abc import Mapping
from typing import Any

from langgraph.store.base import MatchCondition

from ... import InvalidInput

WILDCARD = "*"
_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def check_filter(wanted: Mapping[str, Any]) -> None:
    """Refuse a bad filter whether or not a stored value would reach the bad part."""
    for condition in wanted.values():
        _check(condition)


def _check(condition: Any) -> None:
    if _has_operators(condition):
        for name, operand in condition.items():
            if name not in _EQUALITIES and name not in _ORDERINGS:
                known = ", ".join([*_EQUALITIES, *_ORDERINGS])
                raise InvalidInput(f"a filter has no operator {name!r}; use one of {known}")
            if name in _ORDERINGS and _number(operand) is None:
                raise InvalidInput(f"{name} compares numbers, and {operand!r} is not one")
    elif isinstance(condition, dict):
        check_filter(condition)
    elif isinstance(condition, list | tuple):
        for item in condition:
            _check(item)


def passes(value: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """A field that is absent counts as None."""
    return all(_meets(value.get(name), condition) for name, condition in wanted.items())


def _meets(value: Any, condition: Any) -> bool:
    if _has_operators(condition):
        return all(_compares(value, name, operand) for name, operand in condition.items())
    if isinstance(condition, dict):
        return isinstance(value, dict) and passes(value, condition)
    if isinstance(condition, list | tuple):
        is_as_long = isinstance(value, list | tuple) and len(value) == len(condition)
        return is_as_long and all(map(_meets, value, condition))
    return bool(value == condition)


def _has_operators(condition: Any) -> bool:
    return isinstance(condition, dict) and any(str(name).startswith("$") for name in condition)


def _compares(value: Any, name: str, operand: Any) -> bool:
    if name in _EQUALITIES:
        return bool(_EQUALITIES[name](value, operand))
    number = _number(value)
    return number is not None and bool(_ORDERINGS[name](number, float(operand)))


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def fits(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    spare = len(namespace) - len(condition.path)
    labels = namespace[spare:] if condition.match_type == "suffix" else namespace
    pairs = zip(condition.path, labels, strict=False)
    return spare >= 0 and all(wanted in (WILDCARD, label) for wanted, label in pairs)
