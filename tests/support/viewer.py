"""The viewer in a process of its own, and a browser for it."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from .fresh import ROOT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

expect.set_options(timeout=15_000)


@contextmanager
def serving(location, *options):
    """Gives the address that it printed, and the process."""
    command = [
        sys.executable,
        "-m",
        "casstore",
        "ui",
        "--no-browser",
        "--store",
        location,
        *options,
    ]
    with subprocess.Popen(list(map(str, command)), cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline().decode())[0], process
        finally:
            process.kill()


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()
