"""Listing one user's threads on a LangGraph server, beside SqliteSaver on the same checkpoints."""

import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from langgraph.checkpoint.sqlite import SqliteSaver

from casstore.langgraph import CasstoreSaver

from . import measure
from .langgraph import OURS, STOCK, build_graph, conversations
from .measure import Target, in_turn, timed

MESSAGES = 39  # with the input's two, a thread has 41 checkpoints
FILTERS = {
    "nothing": {"user_id": "nobody"},
    "one thread": {"ticket": 0},
    "one user": {"user_id": "user-0"},
    "each thread's first": {"source": "input"},
}
NEW, AGAIN = "newly opened", "listed before"
_THREADS_A_USER = 10


@contextmanager
def opened(name, folder):
    if name == OURS:
        with CasstoreSaver(folder / "threads.cas") as saver:
            yield saver
    else:
        with SqliteSaver.from_conn_string(str(folder / "threads.db")) as saver:
            yield saver


def scripts(data, count, length=MESSAGES):
    """Support conversations, each filled up with the messages of those after it."""
    talks = list(conversations(data, "support", steps=(count + 2) * 2 * length).values())
    found = {}
    for number in range(count):
        messages = list(talks[number % len(talks)])
        for later in range(number + 1, number + length):
            if len(messages) < length:
                more = talks[later % len(talks)][1:]
                messages += [m.model_copy(update={"id": f"{later}-{m.id}"}) for m in more]
        found[f"thread-{number}"] = messages[:length]
    return found


def fill(folder, threads):
    users = max(1, len(threads) // _THREADS_A_USER)
    for name in STOCK, OURS:
        with opened(name, folder) as saver:
            graph = build_graph(threads, saver)
            for number, thread_id in enumerate(threads):
                owner = {"user_id": f"user-{number % users}", "ticket": number}
                config = {"configurable": {"thread_id": thread_id, **owner}}
                graph.invoke({"messages": []}, config, durability="sync")


def _listing(saver, wanted, counts):
    """Builds every match whole, with its messages and pending writes."""
    counts.add(sum(1 for _ in saver.list(None, filter=wanted)))


def compare(folder, wanted, rounds):
    times = {(name, state): [] for name in (STOCK, OURS) for state in (NEW, AGAIN)}
    counts = set()
    for turn in range(rounds):
        for name in in_turn(turn, (STOCK, OURS)):
            with opened(name, folder) as saver:
                for state in NEW, AGAIN:
                    times[name, state].append(timed(_listing, saver, wanted, counts))
    if len(counts) != 1:
        raise SystemExit(f"the savers disagree on {wanted}: {sorted(counts)} checkpoints")
    return {"matches": counts.pop()} | {
        state: {name: median(times[name, state]) * 1e3 for name in (STOCK, OURS)}
        for state in (NEW, AGAIN)
    }


def _ratio(times):
    return times[OURS] / times[STOCK]


def main(argv=None):
    parser = measure.options(__doc__)
    parser.add_argument("--threads", type=int, default=300, metavar="N")
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=5, metavar="N")
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch), scripts(args.data, args.threads, args.steps or MESSAGES))
        results = {what: compare(Path(scratch), FILTERS[what], args.rounds) for what in FILTERS}
    cases = [(what, state, found) for what, found in results.items() for state in (NEW, AGAIN)]
    rows = [
        [what, state, f"{found['matches']:,}", *(f"{ms:.1f}" for ms in found[state].values())]
        for what, state, found in cases
    ]
    headers = [f"Of {args.threads} threads", "Saver", "Matches", f"{STOCK}, ms", f"{OURS}, ms"]
    targets = [
        Target(f"{what}, {state}: at most twice {STOCK}'s time", f"{ratio:.2f} x", ratio <= 2)
        for what, state, found in cases
        for ratio in [_ratio(found[state])]
    ]
    tables = [measure.table(headers, rows)]
    measure.report(
        "langgraph_server", results, tables, data=args.data, targets=targets, out=args.out
    )


if __name__ == "__main__":
    main()
