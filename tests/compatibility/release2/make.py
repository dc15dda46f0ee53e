"""How `stored/` was made. It refuses to run again."""

from tests.compatibility.frozen import freeze

from . import SCHEMA, STORED, agents, calls, folders, salvaged, values

PARTS = [salvaged, values, calls, folders, agents]  # a salvage needs an empty target


def fill(location):
    for part in PARTS:
        part.write(location)


def main():
    STORED.mkdir()
    freeze(fill, STORED, SCHEMA)


if __name__ == "__main__":
    main()
