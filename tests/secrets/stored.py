"""What a store holds, as seen by someone who has its files and no key."""

from pathlib import Path

from casstore._values.tree import is_sealed, leaves, path_text, read_tree
from tests.support.internals import stored_values

KEY, OTHER_KEY = bytes(range(32)), bytes(range(1, 33))


def raw_bytes(path):
    return b"\n".join(file.read_bytes() for file in Path(path).iterdir())


def stored_trees(store, name="r", step=-1):
    return {field: read_tree(data) for field, data in stored_values(store, name, step).items()}


def sealed_paths(store):
    return [path_text(path) for path, leaf in leaves(stored_trees(store)) if is_sealed(leaf)]
