"""How chunks lie in LMDB: each under its own key, or packed back to back in blocks.

LMDB wastes about a third on values of a few KB, and nearly nothing on ones that fill whole pages.
"""

from collections.abc import Iterable, Iterator, Mapping

from ..._errors import Corrupt
from ..._format.chunks import ID_BYTES
from .mapping import Transaction
from .pages import Items, filling_pages

CHUNKS, BLOCKS, POINTERS = b"c", b"d", b"e"

_NUMBER_BYTES, _OFFSET_BYTES, _SIZE_BYTES = 4, 5, 2
_POINTER_BYTES = _OFFSET_BYTES + _SIZE_BYTES
_KEY_BYTES = {CHUNKS: 1 + ID_BYTES, BLOCKS: 1 + _NUMBER_BYTES, POINTERS: 1 + ID_BYTES}
_BLOCK_BYTES = filling_pages(4)  # part of the format; larger ones reuse few of the free pages


class Packer:
    """Cuts the chunks that it is given into blocks, from the end of the last block on."""

    def __init__(self, number: int = 0, last_block: bytes = b"") -> None:
        self._number = number
        self._unwritten = bytearray(last_block)

    def add(self, data: bytes) -> bytes:
        """Returns the chunk's pointer."""
        offset = self._number * _BLOCK_BYTES + len(self._unwritten)
        if offset >> 8 * _OFFSET_BYTES:
            raise Corrupt("the store has over 1 TiB of packed chunks, or a block's key is damaged")
        self._unwritten += data
        return offset.to_bytes(_OFFSET_BYTES) + len(data).to_bytes(_SIZE_BYTES)

    def full_blocks(self) -> Iterator[tuple[bytes, bytes]]:
        while len(self._unwritten) >= _BLOCK_BYTES:
            yield _block_key(self._number), bytes(self._unwritten[:_BLOCK_BYTES])
            del self._unwritten[:_BLOCK_BYTES]
            self._number += 1

    def short_block(self) -> Items:
        return [(_block_key(self._number), bytes(self._unwritten))] if self._unwritten else []


class _Reader:
    """Keeps the last block, since chunks are mostly read in the order in which they came."""

    def __init__(self, txn: Transaction) -> None:
        self._txn = txn
        self._number, self._block = -1, b""

    def read(self, pointer: bytes) -> bytes:
        """Damage gives wrong or too few bytes, which fail the chunk's hash."""
        offset, size = divmod(int.from_bytes(pointer[:_POINTER_BYTES]), 1 << 8 * _SIZE_BYTES)
        number, start = divmod(offset, _BLOCK_BYTES)
        data = b""
        while True:
            if number != self._number:
                self._number, self._block = number, self._txn.get(_block_key(number), b"")
            data += self._block[start : start + size - len(data)]
            if len(data) == size or len(self._block) != _BLOCK_BYTES:
                return data
            number, start = number + 1, 0


def is_small(data: bytes) -> bool:
    return len(data) < 1 << 8 * _SIZE_BYTES


def is_chunk_key(key: bytes) -> bool:
    return len(key) == _KEY_BYTES.get(key[:1])


def packed_size(pointer: bytes) -> int:
    return int.from_bytes(pointer[_OFFSET_BYTES:_POINTER_BYTES])


def find(txn: Transaction, ids: Iterable[bytes]) -> dict[bytes, bytes]:
    """`get` releases the GIL once for a key, and `getmulti` three times."""
    reader = _Reader(txn)
    found = {}
    for address in ids:
        if (pointer := txn.get(POINTERS + address)) is not None:
            found[address] = reader.read(pointer)
        elif (data := txn.get(CHUNKS + address)) is not None:
            found[address] = data
    return found


def are_stored(txn: Transaction, ids: Iterable[bytes]) -> bool:
    cursor = txn.cursor()
    return all(cursor.set_key(POINTERS + each) or cursor.set_key(CHUNKS + each) for each in ids)


def put_whole(txn: Transaction, chunks: Mapping[bytes, bytes]) -> None:
    for address, data in chunks.items():
        key = CHUNKS + address
        # Each call releases the GIL, so a new chunk takes only one.
        if not txn.put(key, data, overwrite=False) and txn.get(key) != data:
            txn.put(key, data)


def put_packed(txn: Transaction, chunks: Mapping[bytes, bytes]) -> None:
    """The packed bytes of a chunk that is replaced stay until the next sweep."""
    small = {}
    for address, data in chunks.items():
        stored = find(txn, [address]).get(address)
        if stored == data:
            continue
        if stored is not None:
            txn.delete(POINTERS + address)
            txn.delete(CHUNKS + address)
        if is_small(data):
            small[address] = data
        else:
            txn.put(CHUNKS + address, data)
    if small:
        _append(txn, small)


def _append(txn: Transaction, chunks: Mapping[bytes, bytes]) -> None:
    packer = _take_last_block(txn)
    pointers = []
    for address, data in chunks.items():
        pointers.append((POINTERS + address, packer.add(data)))
        _put_blocks(txn, packer.full_blocks())
    _put_blocks(txn, packer.short_block())
    # The leaves come last and lie together, so that blocks can reuse them once they are free.
    for item in pointers:
        txn.put(*item)


def _take_last_block(txn: Transaction) -> Packer:
    cursor = txn.cursor()
    if not (cursor.set_range(POINTERS) and cursor.prev() and cursor.key().startswith(BLOCKS)):
        return Packer()
    key, block = cursor.item()
    number = int.from_bytes(key[1:])
    if len(block) >= _BLOCK_BYTES:
        return Packer(number + 1)
    cursor.delete()
    return Packer(number, block)


def _put_blocks(txn: Transaction, blocks: Iterable[tuple[bytes, bytes]]) -> None:
    """A damaged key can hide the last block, and then sound blocks must not be overwritten."""
    for key, block in blocks:
        if not txn.put(key, block, overwrite=False):
            raise Corrupt("the data file's keys are out of order")


def _block_key(number: int) -> bytes:
    return BLOCKS + number.to_bytes(_NUMBER_BYTES)
