"""The install commands and hints work as written. `bench.installs` tries more of them."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from bench.installs import EXTRAS, USES, activated, follow_hint
from casstore._extras import needs_extra
from tests.support.fresh import ROOT

from .reader import blocks, follow

README = (ROOT / "README.md").read_text()


@pytest.fixture
def checkout(tmp_path):
    """A repository with what an install reads, as it is in the working tree."""
    folder = tmp_path / "checkout"
    shutil.copytree(ROOT / "casstore", folder / "casstore")
    for name in ("README.md", "pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    commit = "git -c user.name=test -c user.email=test@example.com commit -qm all"
    subprocess.run(f"git init -q && git add . && {commit}", shell=True, cwd=folder, check=True)
    return folder


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    return tmp_path / "outside"


def test_the_readmes_first_command_is_enough_for_the_tutorial(checkout, outside):
    install, test = blocks(README)[0].text.splitlines()
    assert test.split()[0] == "tests/run"
    follow(f"```sh\n{install}\n```\n", checkout, activated(sys.prefix) | {"TMPDIR": str(outside)})
    follow_hint("ui", checkout / ".venv", outside)
    follow((ROOT / "docs/tutorial.md").read_text(), outside, activated(checkout / ".venv"))


def test_the_page_on_installing_works(checkout):
    follow((ROOT / "docs/install.md").read_text(), checkout, activated(sys.prefix))
    assert len(list(checkout.glob("dist/casstore-*.whl"))) == 1


def requirements(extra):
    for requirement in EXTRAS[extra]:
        inner = re.fullmatch(r"casstore\[(.*)\]", requirement)
        yield from requirements(inner[1]) if inner else [requirement]


@pytest.mark.parametrize("extra", USES)
def test_a_hint_installs_what_its_extra_does(extra):
    command = shlex.split(needs_extra("it", extra).partition("with: ")[2])
    assert command[:4] == [sys.executable, "-m", "pip", "install"]
    assert set(command[4:]) == set(requirements(extra))


def test_nothing_says_to_install_casstore_by_its_bare_name():
    patterns = ["README.md", "docs/**/*.md", "docs/**/*.py", "casstore/**/*.py", "bench/**/*.py"]
    for file in (file for pattern in patterns for file in ROOT.glob(pattern)):
        by_name = r"casstore\[[\w,-]+\](?! @)|pip install ['\"]?casstore\b(?!\S* @)"
        assert not re.search(by_name, file.read_text()), file
