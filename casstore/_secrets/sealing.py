"""Deterministic authenticated encryption of encoded values.

A container is sealed item by item, so that an item which did not change costs nothing. One keyed
hash over all the sealed parts fixes their number and order.
"""

import hmac
from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import Any

import ormsgpack
from blake3 import blake3

from .._errors import Corrupt, Error, MissingKey
from .._format.folders import MARK, chunks_in
from .._format.framing import parsing
from .._format.header import FORMAT_VERSION
from .._format.records import header_length
from .._format.tags import CONTENT_INDEX, Tag
from .._values.encode import Encoder, container_header, has_plain_keys
from .._values.naming import Refusal
from .._values.tree import SCALARS, Tagged, expect, is_secret
from .growing_texts import GrowingTexts, long_text_at
from .keys import KeyProvider, Keyring, checked_key

_KEY_ID_BYTES = 8
_MAC_BYTES = 16
_PAD_BYTES = 32
# AES-SIV takes under 2 GiB at once, and a longer part would be padded up to that.
_MAX_PART_BYTES = (2 << 30) - (64 << 20) - 1
_WHOLE_BELOW_BYTES = 256  # the parts' overhead would outweigh what they save
_SPLIT_FROM_BYTES = 2048  # an item this large is itself sealed item by item
_TINY_ITEM_BYTES, _TINY_ITEMS_PER_PART = 24, 64
_LEAVES = SCALARS | {ormsgpack.Fragment, ormsgpack.Ext}
_CACHE_BYTES = 16 << 20  # in each of two generations


def key_id(key: bytes) -> bytes:
    return _derive(key, "key id", _KEY_ID_BYTES)


def _derive(key: bytes, purpose: str, size: int) -> bytes:
    return blake3(key, derive_key_context=f"casstore format 1 {purpose}").digest(size)


class Key:
    def __init__(self, key: bytes) -> None:
        # Imported here, since most programs never need it and it is slow to load.
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        self.id = key_id(key)
        # Each use makes its own OpenSSL context, so threads may share it.
        self.cipher = AESSIV(_derive(key, "encryption", 64))
        self._mac_key = _derive(key, "authentication", 32)
        self._file_key = _derive(key, "file salt", 32)

    def file_hasher(self) -> blake3:
        return blake3(key=self._file_key)

    def context(self, rule: str) -> bytes:
        return bytes([FORMAT_VERSION]) + self.id + rule.encode()

    def mac(self, context: bytes, stream: bytes) -> bytes:
        hasher = blake3(len(context).to_bytes(4) + context, key=self._mac_key)
        return hasher.update(stream).digest(_MAC_BYTES)


class _Cache:
    """From a context and an item's encoding to its sealed parts, in two generations."""

    def __init__(self) -> None:
        self.recent: dict[bytes, dict[bytes, bytes]] = {}
        self.older: dict[bytes, dict[bytes, bytes]] = {}
        self.recent_bytes = 0


class Sealer:
    def __init__(self, provider: KeyProvider) -> None:
        self._provider = provider
        self._keys: dict[bytes, Key] = {}
        self._cache = _Cache()
        self._texts = GrowingTexts()

    def in_run(self, name: str) -> "Sealer":
        """Shares this one's keys and caches."""
        sealer = copy(self)
        sealer._texts = self._texts.in_run(name)
        return sealer

    @property
    def key_file(self) -> Path | None:
        return self._provider.path if isinstance(self._provider, Keyring) else None

    def seal(self, value: Any, rule: str, encoder: Encoder) -> Tagged:
        cache = self._cache
        if cache.recent_bytes > _CACHE_BYTES:
            cache.older, cache.recent, cache.recent_bytes = cache.recent, {}, 0
        key = self.newest_key()
        context = key.context(rule)
        parts = _Parts(key, context, encoder, cache, self._texts)
        stream = parts.of_value(value)
        cache.recent_bytes += parts.cached_bytes
        # gc and copies have no key, and must still know which chunks its folders need.
        chunks = chunks_in(encoder.pack(value)) if Tag.FOLDER in encoder.tags else b""
        listed = [MARK, chunks] if chunks else []
        return Tagged(Tag.SEALED, [key.id, rule, key.mac(context, stream), stream, *listed])

    def seal_encoded(self, encoded: bytes) -> Tagged:
        """For a value that marks itself as secret, and so has no rule."""
        return self.seal(ormsgpack.Fragment(encoded), "", Encoder())

    def unseal(self, payload: Any) -> bytes:
        from cryptography.exceptions import InvalidTag

        with parsing("a sealed value"):
            wanted, rule, mac, stream = payload[:4]
            key = self.key_with_id(wanted)
            context = key.context(rule)
            if not hmac.compare_digest(mac, key.mac(context, expect(bytes, stream))):
                raise Corrupt("a sealed value was altered")
            try:
                sealed = list(_split(stream))
                parts = [unpadded(key.cipher.decrypt(part[4:], [context])) for part in sealed]
            except InvalidTag:
                raise Corrupt("a sealed value was altered") from None
            self._texts.learn(context, parts, sealed)
            return b"".join(parts)

    def newest_key(self) -> Key:
        return next(self._each_key())

    def key_with_id(self, wanted: bytes) -> Key:
        for key in self._each_key():
            if key.id == wanted:
                return key
        raise MissingKey(f"the value needs key {wanted.hex()}, which was not given")

    def _each_key(self) -> Iterator[Key]:
        try:
            keys = list(self._provider.data_keys())
        except Error:
            raise
        except Exception as error:
            raise MissingKey(f"the key provider raised {type(error).__name__}") from error
        if not keys:
            raise MissingKey("the key provider gave no key")
        for key in keys:
            key = checked_key(key)
            yield self._keys.get(key) or self._keys.setdefault(key, Key(key))


class _Parts:
    """Cuts a value's encoding into parts, and seals each."""

    def __init__(
        self, key: Key, context: bytes, encoder: Encoder, cache: _Cache, texts: GrowingTexts
    ) -> None:
        self._key = key
        self._context = context
        self._encoder = encoder
        self._recent = cache.recent.setdefault(context, {})
        self._older = cache.older.get(context, {})
        self._texts = texts
        self.cached_bytes = 0

    def of_value(self, value: Any) -> bytes:
        if type(value) in (list, dict) and len(value) >= _WHOLE_BELOW_BYTES:
            return self._of_container(value, None)  # spares encoding it just to learn its size
        encoded = self._encoder.pack(value)
        if len(encoded) < _WHOLE_BELOW_BYTES:
            return self._seal(encoded)
        return self._of_container(value, encoded)

    def _of_container(self, value: Any, encoded: bytes | None) -> bytes:
        pack, pack_each = self._encoder.pack, self._encoder.pack_each
        if type(value) in (list, dict):
            value = value.copy()  # another thread may change it while its items are encoded
        if type(value) is list:
            header, keys = container_header(0x90, len(value)), [b""] * len(value)
            items = pack_each(value)
        elif type(value) is dict and has_plain_keys(value):
            header, keys = container_header(0x80, len(value)), pack_each(list(value))
            value = list(value.values())
            items = list(map(bytes.__add__, keys, pack_each(value)))
        else:
            return self._of_extension(value, encoded or pack(value))
        # A registered encode function need not give the same result twice.
        if encoded and len(encoded) != len(header) + sum(map(len, items)):
            return self._seal(encoded)
        return self._of_items(header, items, keys, value)

    def _of_extension(self, value: Any, encoded: bytes) -> bytes:
        payload = self._payload(value)
        if payload is not None:
            inner = self._encoder.pack(payload)
            if encoded.endswith(inner):
                return self._seal(encoded[: -len(inner)]) + self._of_container(payload, inner)
        if (at := long_text_at(encoded)) is not None:
            return self._of_text(encoded, at)
        return self._recent.get(encoded) or self._remember(encoded, self._seal(encoded))

    def _of_text(self, encoded: bytes, at: int) -> bytes:
        """It ends with a long text, whose header is at `at`."""
        skip = at + header_length(encoded[at : at + 1])
        body = memoryview(encoded)[skip:]
        earlier = self._texts.start_of(self._context, body)
        if earlier is None or (earlier.size == len(body) and not earlier.sealed):
            self._texts.remember(self._context, body, b"")
            return self._recent.get(encoded) or self._remember(encoded, self._seal(encoded))
        # Its header changes as it grows, so from now on that is a part of its own.
        new = bytes(body[earlier.size if earlier.sealed else 0 :])
        sealed = earlier.sealed + (new and self._seal(new))
        self._texts.remember(self._context, body, sealed)
        return self._seal(encoded[:skip]) + sealed

    def _payload(self, value: Any) -> Any:
        """What an extension holds, if it is a container whose encoding ends with that."""
        if type(value) is dict:
            return [item for pair in value.copy().items() for item in pair]
        if type(value) in _LEAVES:
            return None
        node = self._encoder.lower(value)
        is_container = node.tag in CONTENT_INDEX or node.tag == Tag.MAP
        if not is_container or is_secret(node) or node.tag in (Tag.SET, Tag.FROZENSET):
            return None
        return node.payload

    def _of_items(
        self, header: bytes, items: list[bytes], keys: list[bytes], values: list[Any]
    ) -> bytes:
        if len(items) >= _TINY_ITEMS_PER_PART and max(map(len, items)) <= _TINY_ITEM_BYTES:
            step = _TINY_ITEMS_PER_PART
            items = [b"".join(items[at : at + step]) for at in range(0, len(items), step)]
        sealed = list(map(self._recent.get, items))
        for index in [index for index, parts in enumerate(sealed) if parts is None]:
            item, key = items[index], keys[index]
            if (at := long_text_at(item, len(key))) is not None:
                sealed[index] = self._of_text(item, at)
                continue
            parts = self._older.get(item)
            if parts is None:
                if len(item) < _SPLIT_FROM_BYTES or type(values[index]) in _LEAVES:
                    parts = self._seal(item)
                else:
                    parts = key and self._seal(key)
                    parts += self._of_container(values[index], item[len(key) :])
            sealed[index] = self._remember(item, parts)
        return b"".join([self._seal(header), *sealed])  # type: ignore[list-item]

    def _remember(self, item: bytes, parts: bytes) -> bytes:
        if self.cached_bytes + len(item) <= _CACHE_BYTES:
            self._recent[item] = parts
            self.cached_bytes += len(item) + len(parts) + 128
        return parts

    def _seal(self, part: bytes) -> bytes:
        if len(part) > _MAX_PART_BYTES:
            raise Refusal(f"is longer than the {_MAX_PART_BYTES:,} bytes that can be sealed whole")
        sealed = self._key.cipher.encrypt(padded(part), [self._context])
        return len(sealed).to_bytes(4) + sealed


def padded(part: bytes) -> bytes:
    """Never compressed: sizes are visible, and secrets sit beside text that others control."""
    step = max(_PAD_BYTES, 1 << max(0, len(part).bit_length() - 5))
    return part + b"\x80" + bytes(-(len(part) + 1) % step)


def unpadded(part: bytes) -> bytes:
    return part[: part.rindex(0x80)]


def _split(stream: bytes) -> Iterator[bytes]:
    """Each part, with its length in front."""
    at = 0
    while at < len(stream):
        end = at + 4 + int.from_bytes(stream[at : at + 4])
        yield stream[at:end]
        at = end
