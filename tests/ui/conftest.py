import os
import shutil
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest

from tests.support.fresh import ROOT, run_python
from tests.support.viewer import CHROMIUM, chromium, serving


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """It holds `store` and `keys`. A test that writes takes `sample_copy`."""
    folder = tmp_path_factory.mktemp("sample")
    run_python("-m", "tests.ui.sample", folder, cwd=ROOT)
    return folder


@pytest.fixture
def sample_copy(sample, path):
    return shutil.copytree(sample / "store", path)


@pytest.fixture(scope="module")
def sample_url(sample):
    with serving(sample / "store", "--key-file", sample / "keys") as (url, _):
        yield url


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(serving(*arguments))[0]


@pytest.fixture(scope="module")
def browser():
    """Not for the whole test run, since its event loop would be in the way of `asyncio.run`."""
    if CHROMIUM is None:
        skip = pytest.fail if os.environ.get("CASSTORE_REQUIRE_BROWSER") == "1" else pytest.skip
        skip("Chromium is not installed (Debian: apt-get install chromium)")
    with chromium() as launched:
        yield launched


@pytest.fixture
def console():
    """The page's errors. A test that expects one takes it out."""
    return []


@pytest.fixture
def page(browser, console, serve):
    """It asks for `serve` so that it is closed before the viewer is."""

    def note_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            console.append(f"a request for {request.url}")

    opened = browser.new_page(viewport={"width": 1280, "height": 800})
    opened.set_default_timeout(15_000)
    opened.on("console", lambda message: console.append(message.text))
    opened.on("pageerror", lambda error: console.append(str(error)))
    opened.on("request", note_request)
    yield opened
    opened.close()
    assert console == []


def address(url, page, **parameters):
    return f"{url.replace('/?', f'/{page}?')}&{urlencode(parameters)}"


def refused(console, code):
    """The browser logs each response with an error's status."""
    assert console and all(f"status of {code}" in line for line in console)
    console.clear()
