"""Save and restore every step of five workloads, beside whole-state zstd, git and the floor."""

import sys
from importlib.util import find_spec

from . import measure, snapshots, workloads


def main(argv=None):
    parser = measure.options(__doc__)
    names = list(workloads.WORKLOADS)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--no-git", action="store_true", help="leave out git, which is slow")
    args = parser.parse_args(argv)
    results = []
    for name in args.workloads:
        print(f"{name}...", file=sys.stderr)
        workload = workloads.load(name, args.data, args.run).first(args.steps)
        results.append(snapshots.measure(workload, git=not args.no_git))
    targets = [target for result in results for target in snapshots.targets(result)]
    tables = snapshots.tables(results)
    measure.report("snapshots", results, tables, data=args.data, targets=targets, out=args.out)
    if find_spec("matplotlib") is None:
        print("No chart: it needs matplotlib; pip install '.[bench]'", file=sys.stderr)
        return
    from .chart import draw

    title = f"Keeping every step, on {measure.data_label(args.data)}"
    draw(results, title, args.out / "snapshots")


if __name__ == "__main__":
    main()
