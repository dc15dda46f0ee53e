"""Opens each view of the viewer on a large store, and the list and timeline on the demo's too.

The store has --steps runs, a run of as many steps, and a state of 500 bytes for each of them.
"""

import html
import random
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import casstore
from tests.support.viewer import CHROMIUM, chromium, serving

from . import measure
from .growth import stores
from .measure import Target, in_turn, timed

COUNT, SAMPLES = 100_000, 60
MAX_BYTES, MAX_RATIO = 1_000_000, 3
VIEWS = {
    "runs": "?",
    "runs, search": "?q=chat-99",
    "runs, by status": "?status=waiting",
    "runs, by activity": "?sort=activity",
    "timeline": "run?run=long",
    "timeline, its start": "run?run=long&from=1",
    "timeline, filtered": "run?run=long&status=failed",
    "step of the long run": "step?run=long&step=50",
    "large state": "step?run=large",
    "its conversation": "step?run=large&tab=messages",
    "its files": "step?run=large&tab=files",
    "its changes": "step?run=large&tab=changes",
    "call with a large result": "call?run=large&id=0.1",
    "fork": "fork?run=large",
    "storage": "storage?",
}
COMPARED = {"list": ("?", "?"), "timeline": ("run?run=demo", "run?run=long")}


def build(path, count):
    chance = random.Random(0)
    with tempfile.TemporaryDirectory(dir=stores.scratch_place()) as scratch:
        with casstore.open(scratch) as store:
            stores.runs(store, range(count))
            with store.record("long") as run:
                for number in range(count):
                    run.save(stores.state(number) | {"seen": stores.look(number)})
            messages = [
                {"role": "user", "content": chance.randbytes(240).hex()} for _ in range(count)
            ]
            files = casstore.Folder(Path(casstore.__file__).parent)
            with suppress(casstore.Waiting), store.record("large") as run:
                run.call("fetch", lambda: messages)
                run.save({"messages": messages[::2], "files": files})
                run.save({"messages": messages, "files": files})
                run.ask("go on")
        shutil.copytree(scratch, path)


def address(url, view):
    origin, token = url.split("?")
    return f"{origin}{view}&{token}"


def fetch(url):
    with urlopen(url) as response:
        return response.read()


def open_view(url, view):
    """The first response, and then the slowest and largest of the parts that it can load."""
    at = address(url, view)
    seconds, page = timed(fetch, at), fetch(at)
    links = re.findall(r'data-load="/([^"]*)', page.decode())[:3]
    parts = [url.partition("?")[0] + html.unescape(link) for link in links]
    return {
        "seconds": seconds,
        "bytes": len(page),
        "part_seconds": max((timed(fetch, part) for part in parts), default=0),
        "part_bytes": max((len(fetch(part)) for part in parts), default=0),
    }


def side_by_side(load, urls, views, samples):
    sides = [(address(url, view), []) for url, view in zip(urls, views, strict=True)]
    for turn in range(samples):
        for at, times in in_turn(turn, sides):
            times.append(load(at))
    return [median(times) for _, times in sides]


def in_browser(page, at):
    """Until the rows are laid out. It then lets the page's slow parts end, outside the time."""
    seconds = timed(lambda: (page.goto(at), page.locator("a.row").last.bounding_box()))
    page.locator(".loading").wait_for(state="detached", timeout=120_000)
    return seconds


def main(argv=None):
    parser = measure.options(__doc__)
    parser.add_argument("--samples", type=int, default=SAMPLES, metavar="N")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the large store for reuse")
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        demo, large = Path(folder, "demo"), args.keep or Path(folder, "large")
        command = [sys.executable, "-m", "casstore", "demo", "--store", demo]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        if not large.exists():
            build(large, args.steps or COUNT)
        with serving(demo) as (demo_url, _), serving(large) as (large_url, _):
            views = {name: open_view(large_url, view) for name, view in VIEWS.items()}
            compared = compare((demo_url, large_url), args.samples)
    report(views, compared, args.out)


def compare(urls, samples):
    found = {
        f"{name}, response": side_by_side(lambda at: timed(fetch, at), urls, views, samples)
        for name, views in COMPARED.items()
    }
    if CHROMIUM:
        with chromium() as browser:
            load = partial(in_browser, browser.new_page())
            for name, views in COMPARED.items():
                found[f"{name}, in Chromium"] = side_by_side(load, urls, views, samples // 6 + 1)
    return found


def report(views, compared, out):
    def cells(seconds, size):
        return (f"{seconds * 1e3:,.0f}", measure.size_text(size)) if size else ("", "")

    rows = [
        (name, *cells(v["seconds"], v["bytes"]), *cells(v["part_seconds"], v["part_bytes"]))
        for name, v in views.items()
    ]
    ratios = [
        (n, f"{a * 1e3:.1f}", f"{b * 1e3:.1f}", f"{b / a:.2f}") for n, (a, b) in compared.items()
    ]
    tables = [
        measure.table(("view", "first response, ms", "size", "later part, ms", "size"), rows),
        measure.table(("page", "demo, ms", "large, ms", "ratio"), ratios),
    ]
    largest = max(size for v in views.values() for size in (v["bytes"], v["part_bytes"]))
    targets = [
        Target("every response is under 1 MB", measure.size_text(largest), largest < MAX_BYTES)
    ]
    for name, (small, large) in compared.items():
        claim = f"{name}: at most {MAX_RATIO} x the demo's time"
        targets.append(Target(claim, f"{large / small:.2f} x", large <= MAX_RATIO * small))
    results = {"views": views, "compared": compared}
    measure.report("viewer", results, tables, data=None, targets=targets, out=out)


if __name__ == "__main__":
    main()
