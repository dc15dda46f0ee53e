"""The user's statement of which fields may be stored, and how."""

import os
import tomllib
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path

import ormsgpack

from .._errors import InvalidInput
from .._format.framing import parsing
from .patterns import Action, Cursor, Rule, parse_rule

_MAX_RULES = 1000
_ACTIONS: tuple[Action, ...] = ("allow", "encrypt", "drop")


class Contract:
    """The path patterns that may be stored, that are encrypted, and that are dropped.

    Each list takes up to 1,000 patterns of up to 1,024 characters. A violation names the path,
    never the value.
    """

    def __init__(
        self,
        allow: Iterable[str] | None = None,
        encrypt: Iterable[str] = (),
        drop: Iterable[str] = (),
    ) -> None:
        self._has_allowlist = allow is not None
        self._rules = [
            *_parse("allow", () if allow is None else allow),
            *_parse("encrypt", encrypt),
            *_parse("drop", drop),
        ]

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> "Contract":
        """Read a file whose top-level keys are any of `allow`, `encrypt` and `drop`."""
        try:
            table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            # A misspelt key must not pass as a contract that protects nothing.
            if unknown := table.keys() - set(_ACTIONS):
                raise InvalidInput(f"unknown key {min(unknown)!r}; use allow, encrypt or drop")
            if not table:
                raise InvalidInput("it has none of allow, encrypt and drop")
            return cls(**table)
        except UnicodeDecodeError:
            raise InvalidInput(
                f"contract {os.fspath(path)!r} is not UTF-8, as TOML must be"
            ) from None
        except (OSError, ValueError, RecursionError) as error:
            raise InvalidInput(f"cannot read contract {os.fspath(path)!r}: {error}") from None

    @property
    def allow(self) -> tuple[str, ...] | None:
        return self._texts("allow") if self._has_allowlist else None

    @property
    def encrypt(self) -> tuple[str, ...]:
        return self._texts("encrypt")

    @property
    def drop(self) -> tuple[str, ...]:
        return self._texts("drop")

    def _texts(self, action: Action) -> tuple[str, ...]:
        return tuple(rule.text for rule in self._rules if rule.action == action)

    @cached_property
    def _root(self) -> Cursor:
        return Cursor.root(self._rules, allow_all=not self._has_allowlist)

    @cached_property
    def _encoded(self) -> bytes:
        """What a run remembers. Empty for a contract that asks for nothing."""
        if not (self._rules or self._has_allowlist):
            return b""
        return ormsgpack.packb([self.allow, self.encrypt, self.drop])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Contract) and self._encoded == other._encoded

    def __hash__(self) -> int:
        return hash(self._encoded)

    def __repr__(self) -> str:
        return f"Contract(allow={self.allow}, encrypt={self.encrypt}, drop={self.drop})"


@lru_cache(maxsize=64)
def stored_contract(encoded: bytes) -> Contract:
    with parsing("a run's contract"):
        return Contract(*ormsgpack.unpackb(encoded)) if encoded else Contract()


def _parse(action: Action, patterns: Iterable[str]) -> list[Rule]:
    if isinstance(patterns, str | dict) or not isinstance(patterns, Iterable):
        raise InvalidInput(f"{action} must be a list of patterns, not {type(patterns).__name__}")
    rules = {rule.text: rule for rule in (parse_rule(action, text) for text in patterns)}
    if len(rules) > _MAX_RULES:
        raise InvalidInput(f"{action} has at most {_MAX_RULES:,} patterns")
    return [rules[text] for text in sorted(rules)]
