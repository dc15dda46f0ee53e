"""What plain snapshots are compared with: whole states, git, the floor and the time baselines."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import lmdb
import ormsgpack
import zstandard

FLOOR_BYTES_A_STEP = 64


def floor_bytes(workload):
    """The content once, compressed, and a digest and a link for each step."""
    final, steps = {}, 0
    for run, state in workload.steps():
        final[run] = state
        steps += 1
    content = b"".join(map(ormsgpack.packb, workload.content or final.values()))
    return len(zstandard.compress(content, 3)) + FLOOR_BYTES_A_STEP * steps


def git_bytes(workload, directory):
    """Pack and index, with a commit a step, fully repacked. None if git is not installed."""
    if not shutil.which("git"):
        return None
    git = ["git", f"--git-dir={directory}"]
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run([*git, "init", "--quiet", "--bare"], env=env, check=True)
    branches = {}
    with subprocess.Popen([*git, "fast-import", "--quiet"], stdin=subprocess.PIPE, env=env) as feed:
        for step, (run, state) in enumerate(workload.steps()):
            packed = ormsgpack.packb(state)
            feed.stdin.write(
                b"commit refs/heads/run-%d\ncommitter a <a@example.com> %d +0000\ndata 0\n"
                b"M 644 inline state\ndata %d\n"
                % (branches.setdefault(run, len(branches)), 1_700_000_000 + step, len(packed))
            )
            feed.stdin.write(packed)
    if feed.returncode:
        raise SystemExit("git fast-import failed")
    subprocess.run([*git, "repack", "-adfq", "--window=50", "--depth=50"], env=env, check=True)
    files = (directory / "objects" / "pack").iterdir()
    return sum(file.stat().st_size for file in files if file.suffix in (".pack", ".idx"))


@contextmanager
def baseline_saver(directory):
    """The least that a save can do: encode the state, and make one small commit durable."""
    with lmdb.open(str(directory), lib_version=0, map_size=1 << 30) as env:

        def save(step, state):
            ormsgpack.packb(state)
            transaction = env.begin(write=True)
            transaction.put(b"%08d" % step, bytes(1024))
            transaction.commit()

        yield save


def baseline_restore(compressed):
    return ormsgpack.unpackb(zstandard.decompress(compressed))
