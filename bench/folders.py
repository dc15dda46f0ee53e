"""A folder beside a shadow git repository, and one large file: `python -m bench.folders`.

Both keep the same copy of a real tree, in which three files are edited at each step.
"""

import filecmp
import multiprocessing
import os
import random
import resource
import shutil
import subprocess
import sysconfig
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import median

import casstore

from .measure import Target, disk_bytes, in_turn, options, report, size_text, table

FILES, STEPS, EDITS, ROUNDS = 10_000, 200, 3, 3
MEMORY_CAP = 1 << 30  # so that a file which is read whole fails, and does not swamp the machine
TIME_LIMITS = {"first save": 1.5, "later save": 1, "checkout": 1.5}


class Ours:
    def __init__(self, path, work):
        self.path, self._work = path, casstore.Folder(work)
        self._store = casstore.open(path)

    def save(self):
        self._store.run("agent").save({"work": self._work})

    def close(self):
        self._store.close()

    def checkout(self, target):
        with casstore.open(self.path) as store:
            store.run("agent").restore()["work"].checkout(target)

    def gc(self):
        with casstore.open(self.path) as store:
            store.gc()


class ShadowGit:
    def __init__(self, path, work):
        self.path, self._work = path, work
        self._git(work, "init", "--quiet", "--template=")

    def _git(self, work, *arguments, **variables):
        settings = ["gc.auto=0", "maintenance.auto=false", "user.name=a", "user.email=a@a.example"]
        command = ["git", f"--git-dir={self.path}", f"--work-tree={work}"]
        command += [part for setting in settings for part in ("-c", setting)]
        variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run([*command, *arguments], cwd=work, env=os.environ | variables, check=True)

    def save(self):
        self._git(self._work, "add", "-A")
        self._git(self._work, "commit", "--quiet", "-m", "step")

    def close(self):
        pass

    def checkout(self, target):
        target.mkdir()
        self._git(target, "read-tree", "--reset", "-u", "HEAD", GIT_INDEX_FILE=f"{target}.index")

    def gc(self):
        self._git(self._work, "gc", "--quiet")


CONTENDERS = {"casstore": Ours, "git": ShadowGit}


def files_in(tree):
    return sorted(path.relative_to(tree) for path in tree.rglob("*") if path.is_file())


def copy_files(tree, work):
    for name in islice(files_in(tree), FILES):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(tree / name, work / name)


def edit(path, source):
    lines = path.read_bytes().splitlines(keepends=True)
    lines.insert(source.randint(0, len(lines)), b"value = %d\n" % source.getrandbits(64))
    path.write_bytes(b"".join(lines))


def cost(work, *args):
    """Seconds by the clock, and of the processor, with those of child processes."""

    def now():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime

    start = now()
    work(*args)
    return [after - before for before, after in zip(start, now(), strict=True)]


def beside_git(tree, scratch, steps):
    copy_files(tree, work := scratch / "work")
    files, size = files_in(work), disk_bytes(work)
    costs = {name: {what: [] for what in TIME_LIMITS} for name in CONTENDERS}
    keepers = {}
    for turn in range(ROUNDS):
        for name in in_turn(turn, CONTENDERS):
            if name in keepers:
                keepers[name].close()
            keepers[name] = CONTENDERS[name](scratch / f"{name}-{turn}", work)
            costs[name]["first save"].append(cost(keepers[name].save))
    source, editable = random.Random(0), [name for name in files if name.suffix == ".py"] or files
    for step in range(steps):
        for name in source.choices(editable, k=EDITS):
            edit(work / name, source)
        for name in in_turn(step, keepers):
            costs[name]["later save"].append(cost(keepers[name].save))
    for keeper in keepers.values():
        keeper.close()
    for turn in range(ROUNDS):
        for name in in_turn(turn, keepers):
            target = scratch / f"{name}-checkout-{turn}"
            costs[name]["checkout"].append(cost(keepers[name].checkout, target))

    results = {"files": len(files), "bytes": size, "steps": steps}
    for name, keeper in keepers.items():
        results[name] = found = {"before gc": disk_bytes(keeper.path)}
        keeper.gc()
        found["after gc"] = disk_bytes(keeper.path)
        for what, pairs in costs[name].items():
            found[what] = {"clock": median(p[0] for p in pairs), "cpu": median(p[1] for p in pairs)}
    keepers["casstore"].checkout(copy := scratch / "after-gc")
    assert files_in(copy) == files_in(scratch / "git-checkout-0")
    assert all(filecmp.cmp(copy / name, work / name, shallow=False) for name in files_in(copy))
    return results


def save_large(scratch):
    with casstore.open(scratch / "store") as store:
        store.run("large").save({"work": casstore.Folder(scratch / "work")})


def check_out_large(scratch):
    with casstore.open(scratch / "store") as store:
        store.run("large").restore()["work"].checkout(scratch / "copy")


def capped(work, scratch):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    seconds, _ = cost(work, scratch)
    return {"seconds": seconds, "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}


def large_file(scratch, megabytes):
    (scratch / "work").mkdir()
    with (scratch / "work/large").open("wb") as file:
        file.writelines(os.urandom(1_000_000) for _ in range(megabytes))
    results = {}
    for what, work in {"save": save_large, "checkout": check_out_large}.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            results[what] = child.submit(capped, work, scratch).result()
    assert filecmp.cmp(scratch / "work/large", scratch / "copy/large", shallow=False)
    return results


def tree_table(results):
    sides = [results[name] for name in CONTENDERS]
    rows = [
        [what, *(f"{s[what]['clock'] * 1e3:,.0f} ms ({s[what]['cpu'] * 1e3:,.0f})" for s in sides)]
        for what in TIME_LIMITS
    ]
    rows += [
        [when, *(f"{s[when] / 1e6:.1f} MB" for s in sides)] for when in ("before gc", "after gc")
    ]
    title = f"{results['files']:,} files, {size_text(results['bytes'])}, {results['steps']} steps"
    return table([f"{title}; median (of the processor)", *CONTENDERS], rows)


def tree_targets(results):
    ours, theirs = (results[name] for name in CONTENDERS)
    for what, most in TIME_LIMITS.items():
        clock, cpu = (ours[what][kind] / theirs[what][kind] for kind in ("clock", "cpu"))
        measured = f"{clock:.2f} x ({cpu:.2f} x)"
        yield Target(f"{what}: at most {most} x git's time", measured, clock <= most)
    loose, packed = (ours["before gc"] / theirs[when] for when in ("before gc", "after gc"))
    yield Target("less disk than git before its gc", f"{loose:.2f} x", loose < 1)
    yield Target("at most 1.25 x git's disk after its gc", f"{packed:.2f} x", packed <= 1.25)


def main(argv=None):
    parser = options(__doc__)
    parser.add_argument("--tree", type=Path, default=Path(sysconfig.get_path("purelib")))
    parser.add_argument("--megabytes", type=int, default=3000, help="of the large file; 0 for none")
    args = parser.parse_args(argv)
    if not any(args.tree.glob("*")):
        parser.error(f"there are no files in {args.tree}")
    large = {}
    if args.megabytes:  # first, since a child's peak memory starts from its parent's
        with tempfile.TemporaryDirectory() as scratch:
            large = large_file(Path(scratch), args.megabytes)
    with tempfile.TemporaryDirectory() as scratch:
        results = beside_git(args.tree, Path(scratch), args.steps or STEPS)
    targets = list(tree_targets(results))
    for what, found in large.items():
        claim = f"{what} of a {args.megabytes:,} MB file: under 300 MB of memory"
        measured = f"{size_text(found['memory'])}, in {found['seconds']:.1f} s"
        targets.append(Target(claim, measured, found["memory"] < 300e6))
    found, tables = results | {"large file": large}, [tree_table(results)]
    report("folders", found, tables, data=args.tree, targets=targets, out=args.out)


if __name__ == "__main__":
    main()
