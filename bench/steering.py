"""Looking into a run of 100,000 calls, beside one of 100: `python -m bench.steering`."""

import io
import tempfile
import tracemalloc
from contextlib import redirect_stdout
from pathlib import Path

import casstore
from casstore.__main__ import main as command

from .measure import Target, in_turn, latency, options, report, size_text, table, timed
from .workloads import transcripts

SHORT, LONG = 100, 100_000
TURNS = 40


def fill(folder, calls, texts):
    with casstore.open(folder) as store:
        with store.record("job") as run:
            run.resume({})
            for doc in range(calls):
                run.call("extract", lambda doc: texts[doc % len(texts)], doc)
                if doc % 50 == 24:
                    run.save({"cursor": doc})
        return [call.id for call in run.calls()]


def run_command(folder, *arguments):
    """In this process, since the start of Python would hide any difference."""
    with redirect_stdout(io.StringIO()):
        assert command([*arguments, "--store", str(folder)]) == 0


def peak_while_listing(folder, calls):
    with casstore.open(folder) as store:
        tracemalloc.start()
        assert sum(call.result is not None for call in store.run("job").calls()) == calls
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak


def command_times(folders, ids):
    """Median ms, by the number of calls and then the command."""
    seconds = {calls: {"log --last 20": [], "show --call": []} for calls in folders}
    for turn in range(TURNS):
        for calls in in_turn(turn, folders):
            log, show = seconds[calls].values()
            call_id = ids[calls][calls * turn // TURNS]
            log.append(timed(run_command, folders[calls], "log", "job", "--last", "20"))
            show.append(timed(run_command, folders[calls], "show", "job", "--call", call_id))
    return {
        calls: {name: latency(times)["median_ms"] for name, times in found.items()}
        for calls, found in seconds.items()
    }


def main(argv=None):
    args = options(__doc__).parse_args(argv)
    [(_, messages)] = transcripts(args.data, "coding", args.run)
    texts = [message["content"][:300] for message in messages]
    long = max(SHORT * 20, args.steps or LONG)
    with tempfile.TemporaryDirectory() as scratch:
        folders = {calls: Path(scratch, str(calls)) for calls in (SHORT, long // 10, long)}
        ids = {calls: fill(folder, calls, texts) for calls, folder in folders.items()}
        peaks = {calls: peak_while_listing(folder, calls) for calls, folder in folders.items()}
        times = {"as recorded": command_times(folders, ids)}
        for calls, folder in folders.items():
            run_command(folder, "forget", "job", ids[calls][3])
        times["after a forget"] = command_times(folders, ids)
    ratios = {
        f"`{name}` on {long:,} calls over {SHORT}, {case}": ms / medians[SHORT][name]
        for case, medians in times.items()
        for name, ms in medians[long].items()
    } | {f"memory to list {long:,} calls, over a tenth": peaks[long] / peaks[long // 10]}
    targets = [Target(f"{claim}: at most 2 x", f"{x:.2f} x", x <= 2) for claim, x in ratios.items()]
    rows = [
        [
            f"{calls:,}",
            *(f"{ms:.1f}" for medians in times.values() for ms in medians[calls].values()),
            size_text(peak),
        ]
        for calls, peak in peaks.items()
    ]
    headers = ["Calls", "log, ms", "show, ms", "log after a forget", "show after a forget", "Peak"]
    results = {"median_ms": times, "peak_bytes": peaks}
    report(
        "steering", results, [table(headers, rows)], data=args.data, targets=targets, out=args.out
    )


if __name__ == "__main__":
    main()
