"""The demo verb."""

import shlex
import tempfile
from contextlib import ExitStack
from typing import Annotated

import typer

from ..._inspection.text import without_passwords
from ..demo.story import tell
from ..options import AsJson, KeyFile, open_store
from ..output import say, say_json


def demo(
    location: Annotated[
        str | None,
        typer.Option(
            "--store", metavar="PATH_OR_URL", help="Keep the run here, not in a temporary store."
        ),
    ] = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Record a small agent, kill it, resume it, and show the savings."""
    with ExitStack() as stack:
        place = location
        if place is None:
            place = stack.enter_context(tempfile.TemporaryDirectory(prefix="casstore-demo-"))
        store = stack.enter_context(open_store(place, key_file, create=True))
        outcome = tell(store, place, (lambda *spans: None) if as_json else say)
    if as_json:
        say_json(outcome)
    elif location is None:
        say(
            ("To keep the run and look inside: ", "dim"), ("casstore demo --store demo.cas", "cyan")
        )
    else:
        command = f"casstore log {outcome.run} --store {shlex.quote(without_passwords(location))}"
        say(("To look inside: ", "dim"), (command, "cyan"))
