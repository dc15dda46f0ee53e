"""Where to cut a row's value so that LMDB's pages end up full. A bad cut costs only space."""

_PAGE_BYTES, _PAGE_HEADER_BYTES = 4096, 16
_LEAF_BYTES = _PAGE_BYTES - _PAGE_HEADER_BYTES
_LEAF_VALUE_BYTES = 2000  # LMDB moves a larger value to pages of its own
_NODE_BYTES, _PAGE_NUMBER_BYTES = 10, 8
_PART_BYTES = 650  # six fill a leaf
_MIN_PART_BYTES = 32

Items = list[tuple[bytes, bytes]]


def in_parts(key: bytes, value: bytes, uncut: int) -> Items:
    """A large row takes whole pages, so what would leave one half empty goes into leaves.

    The first `uncut` bytes stay together.
    """
    first = _in_whole_pages(value) or _PART_BYTES
    if len(value) <= _LEAF_VALUE_BYTES or first < uncut:
        return [(key, value)]
    rest = enumerate(range(first, len(value), _PART_BYTES))
    further = [(key + bytes([n]), value[at : at + _PART_BYTES]) for n, at in rest]
    return [(key, value[:first]), *further]


def filling_pages(count: int) -> int:
    """The size of a value that takes `count` pages of its own and fills them."""
    return count * _PAGE_BYTES - _PAGE_HEADER_BYTES


def has_long_remainder(value: bytes) -> bool:
    return (len(value) + _PAGE_HEADER_BYTES) % _PAGE_BYTES > 2 * _PART_BYTES


class Leaves:
    """Follows the room in the last leaf of a new file, whose keys are appended in order."""

    def __init__(self) -> None:
        self._room = _LEAF_BYTES

    def add(self, key: bytes, value: bytes, uncut: int) -> Items:
        """Like `in_parts`, but each part is as long as its leaf allows."""
        parts: Items = []
        size = max(uncut, _in_whole_pages(value) or self._fitting(key))
        while value or not parts:
            part_key = key + bytes([len(parts) - 1]) if parts else key
            part, value = value[:size], value[size:]
            stored = len(part) if len(part) <= _LEAF_VALUE_BYTES else _PAGE_NUMBER_BYTES
            node = _NODE_BYTES + (len(part_key) + stored + 1) // 2 * 2
            self._room = (self._room if node <= self._room else _LEAF_BYTES) - node
            parts.append((part_key, part))
            size = self._fitting(key + b"\0")
        return parts

    def _fitting(self, key: bytes) -> int:
        size = self._room - _NODE_BYTES - len(key)
        return size if _MIN_PART_BYTES <= size < _LEAF_VALUE_BYTES else _LEAF_VALUE_BYTES


def _in_whole_pages(value: bytes) -> int:
    pages = (len(value) + _PAGE_HEADER_BYTES) // _PAGE_BYTES
    return max(0, filling_pages(pages))
