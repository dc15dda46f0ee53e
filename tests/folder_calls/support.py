import os
import shutil
from pathlib import Path

from tests.support.crashing import die


def files(folder):
    """Each file's text, or where a link leads."""
    return {
        str(path.relative_to(folder)): path.readlink() if path.is_symlink() else path.read_text()
        for path in Path(folder).rglob("*")
        if not path.is_dir()
    }


def append(folder, text, name="log"):
    """An edit that shows if it is made twice, or never."""
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(str(text))


def lose(*folders):
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


class Editor:
    """Edits in two halves, and notes what it found. It can die at a named point."""

    def __init__(self, tally):
        self.tally = tally
        self.fatal = None

    def reach(self, point):
        if point == self.fatal:
            die()

    def edit(self, n, work):
        self.tally.add(n)
        found = files(work)
        append(work, n)
        self.reach(f"inside {n}")
        append(work, n, f"dir{n}/file")
        if f"dir{n - 2}/file" in found:
            os.remove(Path(work, f"dir{n - 2}/file"))
        return found

    def dying(self, point, job, *args):
        self.fatal = point
        job(*args)


def after(*numbers):
    """The files that these edits leave."""
    kept = {f"dir{n}/file": str(n) for n in numbers if n + 2 not in numbers}
    return kept | {"log": "".join(map(str, numbers))} if numbers else {}
