"""Installs a wheel and a git URL outside the checkout, and runs the demo and the tutorial in each.

Each is installed with no extra and with all of them. Every install hint is then followed too.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from itertools import product
from pathlib import Path

from tests.docs.reader import follow
from tests.support.fresh import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
_NO_SERVER = "postgresql:///agents?host=/nonexistent"
# What a user runs that needs each extra. The last two then fail for want of a store.
USES = {
    "http": ["python", "-c", "import casstore.http"],
    "langgraph": ["python", "-c", "import casstore.langgraph"],
    "langchain": ["python", "-c", "import casstore.langchain"],
    "pydantic-ai": ["python", "-c", "import casstore.pydantic_ai"],
    "openai-agents": ["python", "-c", "import casstore.openai_agents"],
    "agent-framework": ["python", "-c", "import casstore.agent_framework"],
    "postgres": ["casstore", "runs", "--store", _NO_SERVER],
    "ui": ["casstore", "ui", "--store", "nowhere"],
}


def activated(venv):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("CASSTORE", "PYTHON"))}
    return inherited | {"PATH": f"{venv}/bin:{os.environ['PATH']}", "COLUMNS": "200"}


def follow_hint(extra, venv, folder):
    """The hint runs in a shell in which the environment is not active."""

    def error():
        options = {"cwd": folder, "env": activated(venv), "capture_output": True, "text": True}
        return subprocess.run(USES[extra], **options).stderr

    hint = re.search(r"install it with: (.*)", error())
    assert hint, f"there is no hint for {extra}"
    subprocess.run(hint[1], shell=True, cwd=folder, check=True, capture_output=True)
    assert not re.search("install it with|Traceback", after := error()), after


def _install(python, requirement, folder):
    venv = folder / "venv"
    subprocess.run([python, "-m", "venv", venv], check=True)
    command = [venv / "bin/pip", "install", "--quiet", requirement]
    subprocess.run(command, cwd=folder, env=activated(venv), check=True)
    return venv


def check_install(python, requirement):
    with tempfile.TemporaryDirectory() as name:
        venv, work = _install(python, requirement, Path(name)), Path(name, "work")
        work.mkdir()
        follow("```sh\npip check\ncasstore demo --store demo.cas\n```\n", work, activated(venv))
        follow((ROOT / "docs/tutorial.md").read_text(), work, activated(venv))


def check_hints(python, requirement):
    for extra in USES:
        with tempfile.TemporaryDirectory() as name:
            follow_hint(extra, _install(python, requirement, Path(name)), name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=[sys.executable], metavar="PYTHON")
    pythons = parser.parse_args().pythons
    with tempfile.TemporaryDirectory() as dist:
        build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", dist, ROOT]
        subprocess.run(build, check=True)
        [wheel] = Path(dist).iterdir()
        urls = [wheel.as_uri(), f"git+file://localhost{ROOT}"]
        for python, url, extras in product(pythons, urls, ["", f"[{','.join(EXTRAS)}]"]):
            check_install(python, requirement := f"casstore{extras} @ {url}")
            print(f"{python}: the demo and the tutorial work with {requirement}", flush=True)
        check_hints(pythons[0], str(wheel))
        print(f"{pythons[0]}: all {len(USES)} hints work")


if __name__ == "__main__":
    main()
