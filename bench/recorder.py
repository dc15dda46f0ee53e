"""Recorded calls beside DBOS on SQLite, and the cost of resuming: `python -m bench.recorder`."""

import logging
import tempfile
import time
from pathlib import Path
from statistics import median

from dbos import DBOS

import casstore

from .measure import Target, disk_bytes, in_turn, latency, options, report, table, timed
from .workloads import transcripts

CALLS = 300
RESULT_CHARACTERS = 2000
ROUNDS = 5
RESUME_AFTER = (1000, 100_000)


def results_from(data, run):
    """Distinct 2 KB stretches of a real transcript's text."""
    [(_, messages)] = transcripts(data, "coding", run)
    text = "".join(dict.fromkeys(message["content"] for message in messages))
    step = min(RESULT_CHARACTERS, (len(text) - RESULT_CHARACTERS) // CALLS)
    return [{"doc": n, "text": text[n * step :][:RESULT_CHARACTERS]} for n in range(CALLS)]


def with_casstore(folder, results, *, into_state=False):
    @casstore.tool
    def extract(doc):
        return results[doc]

    seconds = []
    with casstore.open(folder) as store:
        store.run("first").save({})
        empty = disk_bytes(folder)
        with store.record("job") as run:
            state = run.resume({"done": {}})
            for doc in range(CALLS):
                start = time.perf_counter()
                state["done"][f"doc-{doc}"] = extract(doc)
                seconds.append(time.perf_counter() - start)
                if into_state:
                    run.save(state)
    return seconds, disk_bytes(folder) - empty


def with_dbos(folder, results):
    """As for casstore, the size of an empty database is not counted."""

    def launched(work):
        url = f"sqlite:///{folder / 'dbos.sqlite'}"
        DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

        @DBOS.step()
        def extract(doc):
            return results[doc]

        @DBOS.workflow()
        def job():
            return [timed(extract, doc) for doc in range(CALLS)]

        DBOS.launch()
        try:
            return job() if work else None
        finally:
            DBOS.destroy(destroy_registry=True)

    launched(False)
    empty = disk_bytes(folder)
    return launched(True), disk_bytes(folder) - empty


def resume_times(folder):
    def fill(store, calls):
        with store.record("job") as run:
            run.resume({})
            for doc in range(calls):
                run.call("extract", _echo, doc)
                if doc % 100 == 99:
                    run.save({"cursor": doc + 1})
            run.call("extract", _echo, calls)

    def resume(calls):
        with casstore.open(folder / str(calls)) as store, store.record("job") as run:
            assert run.resume({}) == {"cursor": calls}
            assert run.call("extract", lambda doc: None, calls) == _echo(calls)

    for calls in RESUME_AFTER:
        with casstore.open(folder / str(calls)) as store:
            fill(store, calls)
    seconds = {calls: [] for calls in RESUME_AFTER}
    for turn in range(50):
        for calls in in_turn(turn, RESUME_AFTER):
            seconds[calls].append(timed(resume, calls))
    return {calls: latency(times) for calls, times in seconds.items()}


def _echo(doc):
    return {"doc": doc, "text": f"the text of document {doc}"}


def main():
    arguments = options(__doc__).parse_args()
    logging.disable(logging.WARNING)
    results = results_from(arguments.data, arguments.run)
    contenders = {
        "casstore": with_casstore,
        "casstore, each result also saved in the state": lambda *args: with_casstore(
            *args, into_state=True
        ),
        "DBOS on SQLite": with_dbos,
    }
    seconds, sizes = {name: [] for name in contenders}, {name: [] for name in contenders}
    for turn in range(ROUNDS):
        for name in in_turn(turn, contenders):
            with tempfile.TemporaryDirectory() as folder:
                times, size = contenders[name](Path(folder), results)
            seconds[name] += times
            sizes[name].append(size / CALLS)
    calls = {name: {**latency(seconds[name]), "bytes": median(sizes[name])} for name in contenders}
    with tempfile.TemporaryDirectory() as folder:
        resumes = resume_times(Path(folder))

    ours, with_state, theirs = calls.values()
    early, late = resumes.values()
    ratios = {
        "a call takes at most 0.5 x DBOS's time": (ours["median_ms"] / theirs["median_ms"], 0.5),
        "a call takes at most 0.25 x DBOS's bytes": (ours["bytes"] / theirs["bytes"], 0.25),
        "also saving each result: at most 1.5 x the bytes": (
            with_state["bytes"] / ours["bytes"],
            1.5,
        ),
        "resuming after 100,000 calls: at most 2 x after 1,000": (
            late["median_ms"] / early["median_ms"],
            2,
        ),
    }
    tables = [
        table(
            ["Recorder", "Call, median", "p99", "Bytes a call"],
            [
                [name, f"{c['median_ms']:.2f} ms", f"{c['p99_ms']:.2f} ms", f"{c['bytes']:,.0f}"]
                for name, c in calls.items()
            ],
        ),
        table(
            ["Calls so far", "Open, resume and replay one call, median", "p99"],
            [
                [f"{n:,}", f"{r['median_ms']:.2f} ms", f"{r['p99_ms']:.2f} ms"]
                for n, r in resumes.items()
            ],
        ),
    ]
    targets = [
        Target(claim, f"{ratio:.2f} x", ratio <= most) for claim, (ratio, most) in ratios.items()
    ]
    found = {"calls": calls, "resumes": resumes}
    report("recorder", found, tables, data=arguments.data, targets=targets, out=arguments.out)


if __name__ == "__main__":
    main()
