"""Encrypts a file as a stream of blocks, deterministically."""

from collections.abc import Iterable, Iterator
from typing import Any

import ormsgpack

from .._errors import Corrupt
from .._format.tags import Tag
from .._values.encode import Encoder
from .sealing import Key, Sealer, padded, unpadded

_SALT_BYTES = 16


class FileCipher:
    def __init__(self, sealer: Sealer, key: Key, rule: str) -> None:
        self._sealer = sealer
        self._key = key
        self._rule = rule
        self._context = key.context(rule)

    @classmethod
    def of(cls, sealer: Sealer, seal: Any) -> "FileCipher":
        """For the file whose entry has this seal."""
        return cls(sealer, sealer.key_with_id(seal[0]), seal[1])

    def salt(self, blocks: Iterable[bytes]) -> bytes:
        hasher = self._key.file_hasher()
        for block in blocks:
            hasher.update(block)
        return hasher.digest(_SALT_BYTES)

    def seal_entry(self, parts: Iterable[Any]) -> Any:
        packed = ormsgpack.Fragment(ormsgpack.packb(list(parts)))
        tag, payload = self._sealer.seal(packed, self._rule, Encoder())
        assert tag == Tag.SEALED
        return payload

    def seal_blocks(self, salt: bytes, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for number, block in enumerate(blocks):
            yield self._key.cipher.encrypt(padded(block), self._place(salt, number))

    def open_blocks(self, salt: bytes, blocks: Iterable[bytes]) -> Iterator[bytes]:
        from cryptography.exceptions import InvalidTag

        for number, block in enumerate(blocks):
            try:
                yield unpadded(self._key.cipher.decrypt(block, self._place(salt, number)))
            except InvalidTag:
                raise Corrupt("a sealed file was altered") from None

    def _place(self, salt: bytes, number: int) -> list[bytes]:
        return [self._context, salt, number.to_bytes(8)]
