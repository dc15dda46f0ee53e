"""Finds a thread's system prompt in its records, so that threads store one copy between them."""

import re

_SYSTEM_PROMPT = re.compile(b"SystemMessage.\xa7content\xda(..)", re.DOTALL)
_SHARE_FROM_BYTES = 1024


def system_prompt(records: bytearray) -> bytes:
    found = _SYSTEM_PROMPT.search(records)
    if found is None or (size := int.from_bytes(found[1])) < _SHARE_FROM_BYTES:
        return b""
    return bytes(records[found.end() : found.end() + size])
