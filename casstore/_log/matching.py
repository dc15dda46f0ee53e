"""Finds the stretches of a new value that an old one already holds, in bounded time.

All comparing and searching is done by `bytes` methods, so Python runs once per edit, not per byte.
"""

from collections.abc import Iterator
from typing import NamedTuple

from .._format.chunks import cut

Buffer = bytes | bytearray

MIN_MATCH = 32  # a shorter copy costs more to describe than to compress
_LONG_MATCH = 1024  # a match this long is no coincidence
_FIRST_BLOCK, _LARGEST_BLOCK = 256, 1 << 20
_BYTES_PER_PROBE = 512  # one search is allowed for this many bytes of the value
_MAX_PROBES = 1 << 17
_MOVE_SEARCH_BYTES = 8 << 10
_MOVE_SAMPLES = 4
_MAX_INDEXED_BLOCKS = 1 << 16


class Match(NamedTuple):
    new: int
    old: int
    length: int


def common_prefix(old: Buffer, old_at: int, new: memoryview, new_at: int, limit: int) -> int:
    done, size = 0, _FIRST_BLOCK
    while done < limit:
        size = min(size, limit - done)
        if not old.startswith(new[new_at + done : new_at + done + size], old_at + done):
            break
        done += size
        size = min(size * 4, _LARGEST_BLOCK)
    else:
        return limit
    while size > _FIRST_BLOCK:
        half = size // 2
        if old.startswith(new[new_at + done : new_at + done + half], old_at + done):
            done, size = done + half, size - half
        else:
            size = half
    return done + _equal_bytes(
        old[old_at + done : old_at + done + size], new[new_at + done : new_at + done + size], False
    )


def common_suffix(old: Buffer, old_end: int, new: memoryview, new_end: int, limit: int) -> int:
    done, size = 0, _FIRST_BLOCK
    while done < limit:
        size = min(size, limit - done)
        if not old.endswith(new[new_end - done - size : new_end - done], 0, old_end - done):
            break
        done += size
        size = min(size * 4, _LARGEST_BLOCK)
    else:
        return limit
    while size > _FIRST_BLOCK:
        half = size // 2
        if old.endswith(new[new_end - done - half : new_end - done], 0, old_end - done):
            done, size = done + half, size - half
        else:
            size = half
    old_end, new_end = old_end - done, new_end - done
    return done + _equal_bytes(old[old_end - size : old_end], new[new_end - size : new_end], True)


def _equal_bytes(old: Buffer, new: memoryview, from_end: bool) -> int:
    if from_end:
        difference = int.from_bytes(old, "little") ^ int.from_bytes(new, "little")
    else:
        difference = int.from_bytes(old) ^ int.from_bytes(new)
    return len(new) - (difference.bit_length() + 7) // 8


def extend(
    old: Buffer, old_at: int, old_start: int, new: memoryview, new_at: int, start: int, end: int
) -> Match:
    """Grow a match at one point in both directions, within `new[start:end]`."""
    back = common_suffix(old, old_at, new, new_at, min(old_at - old_start, new_at - start))
    ahead = common_prefix(old, old_at, new, new_at, min(len(old) - old_at, end - new_at))
    return Match(new_at - back, old_at - back, back + ahead)


def find_matches(
    old: Buffer, old_start: int, value: Buffer | memoryview, start: int
) -> list[Match]:
    """Matches between `old[old_start:]` and `value[start:]`, in order and apart in `value`."""
    new, old_size = memoryview(value), len(old) - old_start
    limit = min(old_size, len(new) - start)
    prefix = common_prefix(old, old_start, new, start, limit)
    suffix = common_suffix(old, len(old), new, len(new), limit - prefix)
    prefix, suffix = (length if length >= MIN_MATCH else 0 for length in (prefix, suffix))
    matches = [Match(start, old_start, prefix)] if prefix else []
    matches += _in_order(
        old, old_start + prefix, len(old) - suffix, new, start + prefix, len(new) - suffix
    )
    if suffix:
        matches.append(Match(len(new) - suffix, len(old) - suffix, suffix))
    matched = sum(match.length for match in matches)
    if limit - matched >= max(_MOVE_SEARCH_BYTES, old_size // 32):
        matches += _moved(old, old_start, new, list(gaps(matches, start, len(new))))
        matches.sort()
    return matches


def gaps(matches: list[Match], start: int, end: int) -> Iterator[tuple[int, int]]:
    for match in matches:
        if match.new > start:
            yield start, match.new
        start = match.new + match.length
    if end > start:
        yield start, end


def _in_order(
    old: Buffer, old_at: int, old_end: int, new: memoryview, at: int, end: int
) -> Iterator[Match]:
    """After each edit, look ever further ahead for where the two values agree again."""
    probes = 64 + min((end - at) // _BYTES_PER_PROBE, _MAX_PROBES)
    anchor, skip = MIN_MATCH, 0
    while probes and min(end - at, old_end - old_at) >= anchor:
        probes -= 1
        probe = min(at + skip, end - anchor)
        needle = new[probe : probe + anchor]
        found = old_at + probe - at
        if found + anchor > old_end or not old.startswith(needle, found):
            found = old.find(needle, old_at, min(old_end, old_at + 8 * skip + 1024 + anchor))
        if found < 0:
            if probe == end - anchor:
                return
            skip = skip * 2 + 16
            continue
        match = extend(old, found, old_at, new, probe, at, end)
        yield match
        at, old_at, skip = match.new + match.length, match.old + match.length, 0
        # Records that look alike give short false matches; longer anchors pass over those.
        anchor = MIN_MATCH if match.length >= _LONG_MATCH else min(anchor * 2, _LONG_MATCH)


def _moved(
    old: Buffer, old_start: int, new: memoryview, ranges: list[tuple[int, int]]
) -> Iterator[Match]:
    """Find reordered parts through an index of small content-defined blocks."""
    ranges = [(start, end) for start, end in ranges if end - start >= _LONG_MATCH // 4]
    if not _any_sample_occurs(old, new, ranges):
        return
    average = min(max(256, len(old) // _MAX_INDEXED_BLOCKS), 1 << 16)
    index, at = {}, old_start
    for block in cut(memoryview(old)[old_start:], average):
        index[_fingerprint(block)] = at
        at += len(block)
    for start, end in ranges:
        at = start
        for block in cut(new[start:end], average):
            found = index.get(_fingerprint(block)) if at >= start else None
            if found is not None:
                match = extend(old, found, old_start, new, at, start, end)
                if match.length >= 2 * MIN_MATCH:
                    yield match
                    start = match.new + match.length
            at += len(block)


def _fingerprint(block: memoryview) -> int:
    return hash(block[-256:].tobytes())


def _any_sample_occurs(old: Buffer, new: memoryview, ranges: list[tuple[int, int]]) -> bool:
    """Spares wholly new content the cost of the index."""
    if not ranges:
        return False
    start, end = max(ranges, key=lambda gap: gap[1] - gap[0])
    stride = (end - start - 2 * MIN_MATCH) // _MOVE_SAMPLES
    samples = (start + stride // 2 + number * stride for number in range(_MOVE_SAMPLES))
    return any(old.find(new[at : at + 2 * MIN_MATCH]) >= 0 for at in samples)
