"""Loads the SQL files, and gives their statements by name."""

import re
import struct
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any

import psycopg
from psycopg.adapt import AdaptersMap, Dumper
from psycopg.pq import Format

from .failures import unusable

Result = list[tuple[Any, ...]]

_ARRAY_HEADER = struct.Struct(">iiIii")  # dimensions, flags, item type, length, first index
_NULL = b"\xff\xff\xff\xff"
_BYTEA, _BIGINT = psycopg.postgres.types["bytea"], psycopg.postgres.types["int8"]


class Statements:
    def __init__(self, schema: str) -> None:
        self._quoted = f'"{schema}"'
        _, *parts = re.split(r"^-- name: (\w+)\n", self.script("queries.sql"), flags=re.MULTILINE)
        self._texts = {
            name: re.sub(r"^--.*\n", "", text, flags=re.MULTILINE).strip().encode()
            for name, text in zip(parts[::2], parts[1::2], strict=True)
        }

    def script(self, name: str) -> str:
        return _source(name).replace("{schema}", self._quoted)

    def text(self, name: str) -> bytes:
        return self._texts[name]


@cache
def _source(name: str) -> str:
    try:
        return files(__package__).joinpath(name).read_text("utf-8")
    except OSError as error:
        raise unusable(str(error)) from error


# psycopg finds a list's type from its items, which is slow, and fails when there are none.


class Blobs(bytes):
    """A `bytea[]` in PostgreSQL's binary form."""


class Numbers(bytes):
    """A `bigint[]` in PostgreSQL's binary form."""


def blobs(items: Iterable[bytes | None]) -> Blobs:
    return Blobs(_array(_BYTEA.oid, list(items)))


def numbers(items: Iterable[int | None]) -> Numbers:
    return Numbers(_array(_BIGINT.oid, [None if n is None else n.to_bytes(8) for n in items]))


def _array(oid: int, items: list[bytes | None]) -> bytes:
    parts = [_ARRAY_HEADER.pack(1, None in items, oid, len(items), 1)]
    for item in items:
        parts += (_NULL,) if item is None else (len(item).to_bytes(4), item)
    return b"".join(parts)


class _BlobsDumper(Dumper):
    format = Format.BINARY
    oid = _BYTEA.array_oid

    def dump(self, obj: bytes) -> bytes:
        return obj


class _NumbersDumper(_BlobsDumper):
    oid = _BIGINT.array_oid


ADAPTERS = AdaptersMap(psycopg.adapters)
ADAPTERS.register_dumper(Blobs, _BlobsDumper)
ADAPTERS.register_dumper(Numbers, _NumbersDumper)
