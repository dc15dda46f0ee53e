"""Stores as the first release wrote them, and what they hold.

Each module has the `write` that made its runs, and a `check` that reads them and goes on with them.
Neither the files in `stored/` nor what `check` expects may ever change: a new format gets a folder
of its own. The stored classes name these modules, so they cannot move either.
"""

from pathlib import Path

import casstore

STORED = Path(__file__).parent / "stored"
SCHEMA = "format1"
OLD_KEY, KEY = bytes(range(32)), bytes(range(32, 64))


class Keys:
    def __init__(self, *keys):
        self._keys = keys

    def data_keys(self):
        return self._keys


def opened(location, contract=None):
    return casstore.open(location, contract=contract, key=Keys(KEY, OLD_KEY))
