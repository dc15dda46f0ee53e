"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs.examples.mock_models import Answer, MockModels
from tests.support.fresh import python, run_python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FRAMEWORK_PAGES = [
    "agent-framework",
    "langchain",
    "langgraph-calls",
    "langgraph-store",
    "openai-agents",
    "pydantic-ai",
]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def paying_model(request):
    if request["messages"][-1]["role"] == "user":
        return Answer('{"invoice": "42"}', tool="pay")
    return Answer("It is paid.")


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, request):
    script, environment = tmp_path / "example.py", dict(os.environ)
    script.write_text("\n".join(examples(page)))
    if "DATABASE_URL" in script.read_text():
        environment["DATABASE_URL"] = request.getfixturevalue("postgres_server").new_url()
    with MockModels(paying_model) as server:
        environment |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "none"}
        command = [sys.executable, script]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=120)


@pytest.mark.parametrize("name", FRAMEWORK_PAGES)
def test_a_frameworks_page_starts_with_a_short_example(name):
    assert len(examples(ROOT / "docs" / f"{name}.md")[0].splitlines()) <= 25


def test_the_recipe_for_a_fixture_passes_and_catches_a_change(tmp_path):
    page = ROOT / "docs" / "steering.md"
    agent, _, recording = examples(page)[0].partition("store = ")
    [test] = re.findall(r"^```py\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    [export] = re.findall(r"^casstore export .*", page.read_text(), re.MULTILINE)
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "test_agent.py").write_text(test)
    python(f"{agent}store = {recording}", tmp_path)
    run_python("-m", *export.split(), cwd=tmp_path)

    def outcome(source):
        (tmp_path / "agent.py").write_text(source)
        command = [sys.executable, "-B", "-m", "pytest", "tests"]
        environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True).stdout

    assert b"1 passed" in outcome(agent.replace("len(doc.split())", "1 / 0"))
    assert b"ReplayMiss" in outcome(agent.replace("one two", "one"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
