"""Finds a single flipped bit in a head, row or summary, from how its CRC-32 is wrong."""

from zlib import crc32

_ONES = 0xFFFFFFFF
_TABLE = [crc32(bytes([byte]), _ONES) ^ _ONES for byte in range(256)]
_BY_TOP_BYTE = {entry >> 24: byte for byte, entry in enumerate(_TABLE)}
_SINGLE_BITS = {_TABLE[1 << bit]: 1 << bit for bit in range(8)}
_MAX_BYTES = 256 << 10  # wider damage passes for one bit about once in 2**29 tries for each byte


def mended(context: bytes, frame: bytes) -> tuple[bytes, bytes] | None:
    """The two as they were written, if they pass their checksum with at most one bit changed."""
    covered = bytearray(context + frame[4:])
    checksum = crc32(covered)
    error = checksum ^ int.from_bytes(frame[:4])
    if len(frame) <= 4:
        return None
    if error.bit_count() <= 1:
        return context, checksum.to_bytes(4) + frame[4:]
    # A CRC is linear, so the error is that of the flipped bit, carried through the bytes after it.
    for at in reversed(range(len(covered))[-_MAX_BYTES:]):
        if error in _SINGLE_BITS:
            covered[at] ^= _SINGLE_BITS[error]
            return bytes(covered[: len(context)]), frame[:4] + covered[len(context) :]
        byte = _BY_TOP_BYTE[error >> 24]
        error = (error ^ _TABLE[byte]) << 8 | byte
    return None
