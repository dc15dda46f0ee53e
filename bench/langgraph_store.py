"""Get, put and search in CasstoreStore and LangGraph's SqliteStore, as the store grows."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from random import Random
from statistics import median

from langgraph.store.base import PutOp
from langgraph.store.sqlite import SqliteStore

from casstore.langgraph import CasstoreStore

from . import measure
from .measure import Target, disk_bytes, in_turn, size_text, timed

STOCK, OURS = "SqliteStore", "CasstoreStore"
_BATCH, _ROUNDS, _SMALL = 1000, 50, 100
_TTL = {"refresh_on_read": True}  # without it, SqliteStore never refreshes
_WORDS = ["likes", "avoids", "tea", "trains", "mornings", "email", "Lisbon", "short", "answers"]

# From a memory's number to its namespace and key.
LAYOUTS = {
    "one namespace": lambda number: (("users", "all"), f"fact-{number}"),
    "a namespace each": lambda number: (("users", f"user-{number}"), "fact"),
}
OPERATIONS = {
    "get": lambda store, at, value: store.get(*at, refresh_ttl=False),
    "put": lambda store, at, value: store.put(*at, value),
    "get, refreshing": lambda store, at, value: store.get(("sessions",), "current"),
    "search, first 10": lambda store, at, value: store.search(("users",), refresh_ttl=False),
    "filter, 100 under the prefix": lambda store, at, value: store.search(
        ("teams",), filter={"topic": -1}, refresh_ttl=False
    ),
}


def _value(random):
    return {"text": " ".join(random.choices(_WORDS, k=30)), "topic": random.randrange(20)}


def _fill(store, address, items):
    random = Random(0)
    for first in range(0, items, _BATCH):
        numbers = range(first, min(first + _BATCH, items))
        store.batch([PutOp(*address(number), _value(random)) for number in numbers])
    store.batch([PutOp(("teams",), str(number), _value(random)) for number in range(_SMALL)])
    store.put(("sessions",), "current", _value(random), ttl=60)


def compare(address, items):
    """The stores take turns at each operation, so that both meet the same noise."""
    random = Random(1)
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, name) for name in (STOCK, OURS)}
        folders[STOCK].mkdir()
        with ExitStack() as stack:
            sqlite = SqliteStore.from_conn_string(str(folders[STOCK] / "store.db"), ttl=_TTL)
            stores = {STOCK: stack.enter_context(sqlite)}
            stores[STOCK].setup()
            stores[OURS] = stack.enter_context(CasstoreStore(folders[OURS]))
            for store in stores.values():
                _fill(store, address, items)
            seconds = {name: {label: [] for label in OPERATIONS} for name in stores}
            for label, operation in OPERATIONS.items():
                for turn in range(_ROUNDS):
                    at, value = address(random.randrange(items)), _value(random)
                    for name in in_turn(turn, stores):
                        seconds[name][label].append(timed(operation, stores[name], at, value))
        return {
            name: {label: median(times) * 1e3 for label, times in seconds[name].items()}
            | {"bytes": disk_bytes(folder)}
            for name, folder in folders.items()
        }


def targets(layout, by_size):
    (few, small), (many, large) = min(by_size.items()), max(by_size.items())
    for label in ("get", "put", "search, first 10"):
        ratio = large[OURS][label] / small[OURS][label]
        claim = f"{layout}: {label} at {many:,} takes at most 2 x its time at {few:,}"
        yield Target(claim, f"{ratio:.2f} x", ratio <= 2)


def _table(layout, by_size):
    rows = [
        [f"{name}, {items:,}", size_text(found["bytes"]), *(f"{found[o]:.2f}" for o in OPERATIONS)]
        for items, stores in by_size.items()
        for name, found in stores.items()
    ]
    return measure.table([layout, "Size", *(f"{label}, ms" for label in OPERATIONS)], rows)


def main(argv=None):
    args = measure.options(f"{__doc__} --steps is the number of memories.").parse_args(argv)
    most, results = args.steps or 100_000, {}
    for layout, address in LAYOUTS.items():
        print(f"{layout}...", file=sys.stderr)
        results[layout] = {items: compare(address, items) for items in {min(most, 1000), most}}
    tables = [_table(layout, dict(sorted(found.items()))) for layout, found in results.items()]
    met = [target for item in results.items() for target in targets(*item)]
    measure.report("langgraph_store", results, tables, data=None, targets=met, out=args.out)


if __name__ == "__main__":
    main()
