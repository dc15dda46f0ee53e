import argparse
import itertools
import sys

from . import __doc__ as description
from .disk import Flush, Write
from .images import images, load_modules, problem_in, record
from .tracing import is_available


def main():
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--images", type=int, default=5000, help="at least; a workload is finished")
    parser.add_argument("--seed", type=int, default=0, help="of the first workload")
    arguments = parser.parse_args()
    if not is_available():
        sys.exit("this needs strace, and permission to use it")
    load_modules()
    checked = failed = 0
    for seed in itertools.count(arguments.seed):
        events = record(seed)
        for image in images(events, seed):
            checked += 1
            if problem := problem_in(image):
                failed += 1
                print(f"seed {seed}, {problem}", flush=True)
        writes, flushes, notes = (
            sum(isinstance(event, kind) for event in events) for kind in (Write, Flush, list)
        )
        print(f"seed {seed}: {writes} writes, {flushes} flushes, {notes} notes")
        print(f"{failed:,} of {checked:,} images have failed", flush=True)
        if checked >= arguments.images:
            sys.exit(bool(failed))


if __name__ == "__main__":
    main()
