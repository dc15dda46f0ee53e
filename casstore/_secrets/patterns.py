"""Path patterns, and a cursor that follows all of a contract's patterns down a value at once."""

import fnmatch
import re
from collections.abc import Iterable
from itertools import groupby
from typing import Literal, NamedTuple

from .._errors import InvalidInput
from .._format.framing import utf8

Action = Literal["allow", "encrypt", "drop"]

_MAX_PATTERN_LENGTH = 1024
_MAX_CURSORS = 10_000  # wildcards can combine without end; past this, none is remembered
_TOKEN = re.compile(r"\\.|.", re.DOTALL)


class Glob(NamedTuple):
    """A wildcard for one key."""

    pattern: re.Pattern[str]
    literal: str  # the longest text that every key which it matches contains


ANY_KEY = Glob(re.compile(".*", re.DOTALL), "")  # compare by ==, as a contract may be a copy
Part = str | Glob | None  # a key, a wildcard, or None for any depth


class Rule(NamedTuple):
    action: Action
    text: str
    parts: tuple[Part, ...]


def parse_rule(action: Action, text: object) -> Rule:
    if type(text) is not str:
        raise InvalidInput(f"a pattern in {action} must be a str, not {type(text).__name__}")
    if len(text) > _MAX_PATTERN_LENGTH or not text.isprintable():
        raise InvalidInput(f"a pattern is up to {_MAX_PATTERN_LENGTH} printable characters")
    segments: list[list[str]] = [[]]
    for token in _TOKEN.findall(text):
        if token == ".":
            segments.append([])
        else:
            segments[-1].append(token)
    return Rule(action, text, tuple(_part(tokens, text) for tokens in segments))


def _part(tokens: list[str], text: str) -> Part:
    if not tokens or tokens[0] == " " or tokens[-1] == " ":
        raise InvalidInput(f"the pattern {text!r} has a key that is empty or padded with spaces")
    if {"[", "]", "\\"} & set(tokens):
        raise InvalidInput(
            f"the pattern {text!r} has a bracket or a stray backslash; write an index as"
            " 'messages.0' or 'messages.*', and a literal character after a backslash"
        )
    if tokens == ["*", "*"]:
        return None
    if tokens == ["*"]:
        return ANY_KEY
    if "*" not in tokens:
        return "".join(token[-1] for token in tokens)
    glob = "".join(f"[{t[-1]}]" if t != "*" and t[-1] in "*?[" else t[-1] for t in tokens)
    runs = (run for is_star, run in groupby(tokens, "*".__eq__) if not is_star)
    literal = max(("".join(token[-1] for token in run) for run in runs), key=len, default="")
    return Glob(re.compile(fnmatch.translate(glob)), literal)


_State = tuple[Rule, int]  # how many of a rule's parts have matched


class Cursor:
    """What the rules say about one path, and where they lead from it."""

    def __init__(
        self, states: frozenset[_State], allowed: bool, known: "dict[object, Cursor]"
    ) -> None:
        self._known = known
        self.matched = sorted((rule for rule, at in states if at == len(rule.parts)), key=_by_text)
        self._states = frozenset((rule, at) for rule, at in states if at < len(rule.parts))
        self.dropped_by = [rule.text for rule in self.matched if rule.action == "drop"]
        self.encrypted_by = [rule.text for rule in self.matched if rule.action == "encrypt"]
        self.allowed = allowed or any(rule.action == "allow" for rule in self.matched)
        ahead = {rule.action for rule, _ in self._states}
        self.may_allow = self.allowed or bool(ahead - {"drop"})
        self.may_encrypt = "encrypt" in ahead or bool(self.encrypted_by)
        self.may_drop = "drop" in ahead or bool(self.dropped_by)
        # Nothing at or below this path needs a look.
        self.idle = self.allowed and not (self.may_encrypt or self.may_drop)

        parts = [rule.parts[at] for rule, at in self._states]
        self._keys = {part for part in parts if type(part) is str}
        self._globs = {part.pattern for part in parts if type(part) is Glob and part != ANY_KEY}
        self._next: dict[str | None, Cursor] = {}

        # Ways to skip work below this path. Each is None where it would not be sound.
        self.only_keys: set[str] | None = None  # no other key is worth a visit
        self.needles: set[bytes] | None = None  # no rule matches unless one of these is a key
        self.fragments: set[bytes] | None = None  # or unless one of these is part of a key
        if self.allowed:
            self._find_shortcuts()

    @classmethod
    def root(cls, rules: Iterable[Rule], *, allow_all: bool) -> "Cursor":
        return cls(_closure((rule, 0) for rule in rules), allow_all, {})

    def _find_shortcuts(self) -> None:
        rest = [rule.parts[at:] for rule, at in self._states if rule.action != "allow"]
        if all(type(parts[0]) is str for parts in rest):
            self.only_keys = {parts[0] for parts in rest if type(parts[0]) is str}
        self.needles = _one_of_each([p for p in parts if type(p) is str] for parts in rest)
        self.fragments = _one_of_each(
            [p if isinstance(p, str) else p.literal for p in parts if p] for parts in rest
        )

    def step(self, key: str | None) -> "Cursor":
        """None is a key that only wildcards match."""
        for pattern in self._globs:
            if key is not None and pattern.match(key):
                return self._advance(key)
        key = key if key in self._keys else None
        cursor = self._next.get(key)
        if cursor is None:
            cursor = self._advance(key)
            if len(self._known) < _MAX_CURSORS:
                self._next[key] = cursor
        return cursor

    def at(self, *keys: str | None) -> "Cursor":
        """A rule that matches on the way covers what lies below it."""
        cursor = self
        for key in keys:
            covering = cursor._finished()
            cursor = cursor.step(key)
            if covering:
                cursor = self._with(cursor._all_states() | covering, cursor.allowed)
        return cursor

    def through(self, keys: Iterable[str]) -> "Cursor":
        """For the parts of one key: a rule that matches before the last counts for nothing."""
        cursor = self
        for key in keys:
            cursor = self._with(cursor._states, self.allowed).step(key)
        return cursor

    def __or__(self, other: "Cursor") -> "Cursor":
        """For a value that sits at two paths at once."""
        return self._with(self._all_states() | other._all_states(), self.allowed or other.allowed)

    def permitted(self) -> "Cursor":
        """For bookkeeping, which needs no entry in the allowlist."""
        return self if self.allowed else self._with(self._all_states(), True)

    def only_drops(self) -> "Cursor":
        return self._with(frozenset(s for s in self._states if s[0].action == "drop"), True)

    def only_seal(self) -> "Cursor":
        return self._with(frozenset(s for s in self._finished() if s[0].action == "encrypt"), True)

    def remaining(self) -> list[tuple[Rule, tuple[Part, ...]]]:
        """Each rule that matches here or may match below, with the parts that it has yet to."""
        states = sorted(self._all_states(), key=lambda state: (state[0].text, state[1]))
        return [(rule, rule.parts[at:]) for rule, at in states]

    def rules_by_index(self) -> list[tuple[Rule, tuple[Part, ...]]]:
        """Those of `remaining` that may treat one item of a list here unlike another."""
        return [(rule, rest) for rule, rest in self.remaining() if rest and _names_indexes(rest[0])]

    def _finished(self) -> frozenset[_State]:
        return frozenset((rule, len(rule.parts)) for rule in self.matched)

    def _all_states(self) -> frozenset[_State]:
        return self._states | self._finished()

    def _advance(self, key: str | None) -> "Cursor":
        states = []
        for rule, at in self._states:
            part = rule.parts[at]
            if part is None:
                states.append((rule, at))
            elif part == ANY_KEY or (key is not None and _matches(part, key)):
                states.append((rule, at + 1))
        return self._with(_closure(states), self.allowed)

    def _with(self, states: frozenset[_State], allowed: bool) -> "Cursor":
        cursor = self._known.get((states, allowed))
        if cursor is None:
            cursor = Cursor(states, allowed, self._known)
            if len(self._known) < _MAX_CURSORS:
                self._known[states, allowed] = cursor
        return cursor


def _matches(part: str | Glob, key: str) -> bool:
    return part == key if isinstance(part, str) else part.pattern.match(key) is not None


def _closure(states: Iterable[_State]) -> frozenset[_State]:
    """`**` also matches no key at all."""
    closed = set()
    for rule, at in states:
        closed.add((rule, at))
        while at < len(rule.parts) and rule.parts[at] is None:
            at += 1
            closed.add((rule, at))
    return frozenset(closed)


def _one_of_each(rules: Iterable[list[str]]) -> set[bytes] | None:
    """From the texts that each rule needs, the last that an encoded value can be searched for."""
    searchable = [list(filter(_is_searchable, texts)) for texts in rules]
    return {utf8(texts[-1]) for texts in searchable} if all(searchable) else None


def _is_searchable(text: str) -> bool:
    """Whether a key spelled with it holds these very bytes when encoded; a number does not."""
    return bool(text.strip("-0123456789")) and "\ufffd" not in text


def _by_text(rule: Rule) -> str:
    return rule.text


def _names_indexes(part: Part) -> bool:
    if type(part) is Glob:
        return part != ANY_KEY and part.literal.isdigit()
    return type(part) is str and part.isdigit()
