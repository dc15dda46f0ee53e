"""The demo verb."""

import shlex
import shutil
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
    """Record a small agent, kill it, resume it, and show the savings.

    The demo ignores $CASSTORE_STORE. It keeps its temporary store for the viewer, except with
    --json. On PostgreSQL it waits for the dead agent's lease to end.
    """
    place = tempfile.mkdtemp(prefix="casstore-demo-") if location is None else location
    with ExitStack() as unwanted:
        if location is None:
            unwanted.callback(shutil.rmtree, place)
        with open_store(place, key_file, create=True) as store:
            outcome = tell(store, place, (lambda *spans: None) if as_json else say)
        if as_json:
            say_json(outcome)
            return
        unwanted.pop_all()
    command = f"casstore ui --store {shlex.quote(without_passwords(place))}"
    say(("To look through the run in your browser: ", "dim"), (command, "cyan"))
