"""What a store holds, as seen by someone who has its files and no key."""

from pathlib import Path

from casstore._chain.reader import stored_heads
from casstore._format import heads
from casstore._values.tree import is_sealed, leaves, path_text, read_tree

KEY, OTHER_KEY = bytes(range(32)), bytes(range(1, 33))


def decoded_bytes(store):
    """Every head, record and chunk, decompressed, and every field put back together."""
    engine, found = store._engine, []
    for key, head in stored_heads(engine.backend, heads.RUNS):
        reader = engine.reader(key)
        found.append(head)
        for segment in reader.segments():
            found += [segment.stream, *map(reader.source.chunk, segment.chunks)]
            for manifest in reader.manifests(segment):
                found += reader.load(manifest).values()
    return b"\n".join(found)


def raw_bytes(path):
    return b"\n".join(file.read_bytes() for file in Path(path).iterdir())


def stored_values(store, name="r", step=-1):
    return store._engine.reader(heads.run_key(name)).load_step(step)[1]


def stored_trees(store, name="r", step=-1):
    return {field: read_tree(data) for field, data in stored_values(store, name, step).items()}


def sealed_paths(store):
    return [path_text(path) for path, leaf in leaves(stored_trees(store)) if is_sealed(leaf)]
