"""Every code block of the manual runs, and the manual stays short."""

import re
import socket
import subprocess
import sys

import pytest

import casstore.testing
from tests.support import postgres
from tests.support.fresh import ROOT

from .reader import blocks, follow

DOCS = ROOT / "docs"
PAGES = {str(page.relative_to(DOCS)): page.read_text() for page in sorted(DOCS.rglob("*.md"))}
README = (ROOT / "README.md").read_text()
NEED_A_SERVER = {"recipes/postgres.md", "internals/postgres.md"}
RUN_ELSEWHERE = {
    "install.md",  # by test_installing.py
    "recipes/freeing-space.md",  # by tests/durability, on a disk that is really full
}
GRAMMAR = "internals/format.md"
ORDINARY = [
    name
    for name, page in PAGES.items()
    if blocks(page) and name not in {*NEED_A_SERVER, *RUN_ELSEWHERE, GRAMMAR}
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize("name", ORDINARY)
def test_a_page_works_in_an_empty_folder(name, tmp_path, environment):
    follow(PAGES[name].replace("8000", str(free_port())), tmp_path, environment)


def test_the_postgres_pages_work(tmp_path, environment):
    postgres.require("postgres")
    with postgres.Server(durable=False) as server:
        url = server.url("casstore")
        admin = url.partition("?")[0].replace(postgres.ROLE, postgres.ADMIN, 1)
        environment |= {"DATABASE_URL": url, "ADMIN_URL": admin}
        for name in sorted(NEED_A_SERVER, reverse=True):
            follow(PAGES[name], tmp_path, environment)
        with server.connect(postgres.ADMIN) as connection:
            connection.execute(f"ALTER ROLE other PASSWORD '{postgres.PASSWORD}'")
        with casstore.open(url.replace(postgres.ROLE, "other", 1), create=False) as store:
            assert store.run("batch").update({"cursor": 9}).step == 1


def test_the_format_has_only_grammar():
    assert {block.language for block in blocks(PAGES[GRAMMAR])} == {"text"}


@pytest.mark.parametrize(
    "block",
    [
        "sh\nfalse\ntrue",
        "python\nassert False",
        "console\n$ echo one\ntwo",
        "console\n$ echo Killed\nKilled",
        "js\n1",
    ],
)
def test_a_wrong_block_fails(block, tmp_path, environment):
    with pytest.raises(AssertionError):
        follow(f"```{block}\n```\n", tmp_path, environment)


def test_the_tutorials_test_fails_after_the_change_that_it_suggests(tmp_path, environment):
    change = "```sh\nsed -i s/replied/ignored/ agent.py\npytest\n```\n"
    with pytest.raises(AssertionError, match=r"ReplayMiss: .*done\.A3"):
        follow(PAGES["tutorial.md"] + change, tmp_path, environment)


def test_the_readmes_agent_resumes_after_a_kill(tmp_path, environment, models):
    [program] = [block.text for block in blocks(README) if block.language == "python"]
    command, answer, requests = [sys.executable, "-uc", program], models.model, []

    def kill_after_the_payment(request):
        requests.append(request)
        if len(requests) == 2:
            first.kill()
        return answer(request)

    models.model = kill_after_the_payment
    options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as first:
        assert first.communicate(timeout=120)[0] == "paying 42\n"
    assert subprocess.run(command, timeout=120, **options).stdout == "It is paid.\n"
    assert len(requests) == 3


@pytest.mark.parametrize("name", [name for name in PAGES if name.startswith("frameworks/")])
def test_a_frameworks_page_starts_with_a_short_example(name):
    assert len(blocks(PAGES[name])[0].text.splitlines()) <= 25


def test_the_manual_is_short():
    exempt = ("internals/", "reference/api")
    pages = [README, *(page for name, page in PAGES.items() if not name.startswith(exempt))]
    assert sum(len(page.split()) for page in pages) <= 12_000


def test_the_readmes_links_lead_somewhere():
    """The site's build checks those of the other pages."""
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", README)
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_the_api_pages_have_every_public_name():
    listed = set(re.findall(r"^::: casstore\.(\S+)", "".join(PAGES.values()), re.M))
    adapters = {path.parent.name for path in ROOT.glob("casstore/[a-z]*/__init__.py")}
    wanted = {*casstore.__all__, *adapters} - {"backends", "testing"}
    for module in (casstore.backends, casstore.testing):
        wanted |= {f"{module.__name__.partition('.')[2]}.{name}" for name in module.__all__}
    assert listed == wanted
