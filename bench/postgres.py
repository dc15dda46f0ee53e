"""An unchanged LangGraph graph on casstore, beside PostgresSaver with and without DeltaChannel.

All three use one throwaway server with default settings, over a local socket.
"""

import sys
from contextlib import ExitStack
from statistics import median

from langgraph.checkpoint.postgres import PostgresSaver

import casstore
from casstore.langgraph import CasstoreSaver
from tests.support.postgres import Server

from . import measure
from .langgraph import PLACES, build_graph, conversations, graph_options, play, read_times
from .measure import Target, in_turn, size_text, timed

STOCK, DELTA, OURS = "PostgresSaver", "PostgresSaver, DeltaChannel", "CasstoreSaver"
SIZES = {"bytes": "as left", "packed_bytes": "after VACUUM FULL"}


def _saver(name, server, schema, stack):
    if name == OURS:
        return CasstoreSaver(stack.enter_context(casstore.open(server.url(schema))))
    # The settings of PostgresSaver.from_conn_string.
    connection = server.connect(prepare_threshold=0, options=f"-c search_path={schema}")
    stack.enter_context(connection).execute(f"CREATE SCHEMA {schema}")
    saver = PostgresSaver(connection)
    saver.setup()
    return saver


def _sizes(connection, schema):
    """Of every table in the schema, with its indexes and TOAST. The schema is then dropped."""
    listing = "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname = %s"
    tables = [name for (name,) in connection.execute(listing, [schema])]

    def size():
        query = "SELECT sum(pg_total_relation_size(t))::bigint FROM unnest(%s::regclass[]) AS t"
        return connection.execute(query, [tables]).fetchone()[0]

    as_left = size()
    connection.execute(f"VACUUM FULL {', '.join(tables)}")
    packed = size()
    connection.execute(f"DROP SCHEMA {schema} CASCADE")
    return {"bytes": as_left, "packed_bytes": packed}


def _round(server, threads, turn):
    """The savers take turns on each thread, so that all meet the same noise."""
    steps, longest = sum(map(len, threads.values())), max(threads, key=lambda t: len(threads[t]))
    schemas = {name: server.new_schema() for name in (STOCK, DELTA, OURS)}
    with ExitStack() as stack:
        graphs = {
            name: build_graph(threads, _saver(name, server, schema, stack), delta=name == DELTA)
            for name, schema in schemas.items()
        }
        seconds = dict.fromkeys(graphs, 0.0)
        for number, thread_id in enumerate(threads, turn):
            for name in in_turn(number, graphs):
                seconds[name] += timed(play, graphs[name], thread_id)
        reads = {name: read_times(graphs[name], longest, threads[longest]) for name in graphs}
    with server.connect() as connection:
        return {
            name: _sizes(connection, schema)
            | {"step_ms": seconds[name] / steps * 1e3}
            | reads[name]
            for name, schema in schemas.items()
        }


def compare(server, threads, rounds):
    found = [_round(server, threads, turn) for turn in range(rounds)]
    savers = {
        name: {key: median(one[name][key] for one in found) for key in figures}
        for name, figures in found[0].items()
    }
    return {"steps": sum(map(len, threads.values())), "savers": savers}


def targets(savers):
    for key, when in SIZES.items():
        smaller = savers[DELTA][key] / savers[OURS][key]
        claim = f"coding: at least 5 x smaller than DeltaChannel, {when}"
        yield Target(claim, f"{smaller:.1f} x", smaller >= 5)
    faster = savers[STOCK]["step_ms"] / savers[OURS]["step_ms"]
    yield Target(f"coding: faster than {STOCK}", f"{faster:.2f} x", faster > 1)


def _table(kind, result):
    rows = [
        [
            name,
            *(size_text(found[key]) for key in SIZES),
            *(f"{found[key]:.2f}" for key in ("step_ms", *PLACES)),
        ]
        for name, found in result["savers"].items()
    ]
    sizes = [f"Size {when}" for when in SIZES.values()]
    reads = [f"get_state, {place}, ms" for place in PLACES]
    return measure.table([f"{kind}, {result['steps']:,} steps", *sizes, "ms a step", *reads], rows)


def main(argv=None):
    args = graph_options(__doc__).parse_args(argv)
    results = {}
    with Server() as server:
        with server.connect() as connection:
            version = connection.info.parameter_status("server_version").split()[0]
        for kind in args.workloads:
            print(f"{kind}...", file=sys.stderr)
            threads = conversations(args.data, kind, args.run, args.steps)
            results[kind] = compare(server, threads, args.rounds) | {"server": version}
    tables = [f"PostgreSQL {version}", *(_table(*item) for item in results.items())]
    met = list(targets(results["coding"]["savers"])) if "coding" in results else []
    measure.report("postgres", results, tables, data=args.data, targets=met, out=args.out)


if __name__ == "__main__":
    main()
