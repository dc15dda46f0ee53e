"""A folder in a state and in calls, with a dropped file, an encrypted one and a rescue."""

import os
import random
import tempfile
from pathlib import Path

import casstore
from tests.compatibility.format1 import opened

from . import calls_of, kill_at, live

CONTRACT = casstore.Contract(encrypt=["**.pem"], drop=["work.cache"])
FILES = {
    "large.bin": random.Random(0).randbytes(40_000) * 8,
    "key.pem": b"private",
    "src/run.sh": b"echo hi\n",
}


@casstore.tool
def edit(name, work):
    Path(work, "notes.txt").write_text(name)
    return live(name)


@casstore.tool
def make(name, absent):
    absent.path.mkdir()
    return live(name)


def job(location, directory):
    with opened(location, CONTRACT) as store, store.record("coding") as run:
        state = run.resume({"is_begun": False, "work": casstore.Folder(directory)})
        if not state["is_begun"]:
            run.save(state | {"is_begun": True})
        make("made", casstore.Folder(f"{directory}-new"))
        edit("first", state["work"])
        notes = Path(directory, "notes.txt").read_text()
        edit("second", state["work"])
        return notes


def write(location):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name, "work")
        for directory in ("src", "empty"):
            (work / directory).mkdir(parents=True)
        for path, content in {**FILES, "cache": b"dropped"}.items():
            (work / path).write_bytes(content)
        (work / "src/run.sh").chmod(0o755)
        (work / "link").symlink_to("src/run.sh")
        kill_at("second", job, location, work)
        with opened(location, CONTRACT) as store:
            assert store.run("coding").restore()["work"].checkout().rescue


def check(location):
    with tempfile.TemporaryDirectory() as name:
        work, rescued = Path(name, "work"), Path(name, "rescued")
        assert calls_of(job, location, work) == ("first", ["second"])
        assert {path: (work / path).read_bytes() for path in FILES} == FILES
        assert os.access(work / "src/run.sh", os.X_OK) and (work / "empty").is_dir()
        assert os.readlink(work / "link") == "src/run.sh" and not (work / "cache").exists()
        with opened(location, CONTRACT) as store:
            store.run("coding.rescued").restore(0)["files"].checkout(rescued)
        assert (rescued / "notes.txt").read_text() == "second"
