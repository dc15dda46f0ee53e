"""How `stored/` was made. It refuses to run again, and is the model for a later format's folder."""

import json
from base64 import b64encode

from tests.compatibility.frozen import freeze

from . import KEY, OLD_KEY, SCHEMA, STORED, calls, graphs, snapshots, values, workflows

CREATED = "2026-01-31T12:00:00+00:00"
PARTS = [values, snapshots, calls, graphs, workflows]


def fill(location):
    snapshots.write_before_gc(location)
    for part in PARTS:
        part.write(location)


def main():
    STORED.mkdir()
    keys = [{"key": b64encode(key).decode(), "created": CREATED} for key in (KEY, OLD_KEY)]
    (STORED / "keys.json").write_text(json.dumps({"keys": keys}) + "\n")
    freeze(fill, STORED, SCHEMA)


if __name__ == "__main__":
    main()
