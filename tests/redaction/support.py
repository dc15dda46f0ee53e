from contextlib import closing
from pathlib import Path

from casstore._format.chunks import decode_chunk
from casstore._log.view import View, stored_heads
from tests.support.internals import open_backend

ANN, BOB = "ann.k7Qz@example.com", "bob.x2Vw@example.com"


def stored_bytes(location):
    """All that the store holds, decompressed, and the bytes of its files if it is a directory."""
    parts, named = [], set()
    with closing(open_backend(location)) as backend:
        for key, head in stored_heads(backend, b""):
            parts += key, head
            for segment in View(backend, key).segments() if key != b"!" else ():
                parts.append(segment.stream)
                named.update(segment.chunks)
        parts += [decode_chunk(*chunk) for chunk in backend.chunks(list(named)).items()]
        if "://" not in str(location):
            parts += [file.read_bytes() for file in Path(location).iterdir()]
        unnamed = backend.usage().chunks - len(named)
    return b"\0".join(parts), unnamed


def erase(store, location, text=ANN):
    """Redacts, and checks that the text was there, is gone, and has left a sound store."""
    assert text.encode() in stored_bytes(location)[0]
    report = store.redact(text)
    data, unnamed_chunks = stored_bytes(location)
    assert (text.encode() in data, unnamed_chunks, report.unreached) == (False, 0, [])
    assert store.verify().ok
    return report
