"""The ui verb."""

import sys
import threading
import webbrowser
from typing import Annotated

import typer

from ..._errors import InvalidInput, MissingKey
from ..._extras import needs_extra
from ..._inspection.text import without_passwords
from ..options import AsJson, KeyFile, Reveal, StoreLocation, open_store, store_location
from ..output import say, say_json


def ui(
    port: Annotated[
        int,
        typer.Option(
            "--port", metavar="N", min=0, max=65535, show_default="a free one", help="The port."
        ),
    ] = 0,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
    reveal: Reveal = False,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Look through the store in a browser."""
    try:
        from ..._ui.server import listening
    except ModuleNotFoundError:
        raise InvalidInput(needs_extra("the viewer", "ui")) from None
    with open_store(location, key_file) as store:
        if reveal and not store._engine.guard.sealer:
            raise MissingKey("--reveal needs the key; give it with --key-file")
        title = without_passwords(store_location(location))
        with listening(store, title, port, reveal=reveal) as (server, url):
            if as_json:
                say_json({"url": url})
            else:
                say("The viewer is at ", (url, "cyan"))
                say(
                    (
                        "Whoever has that address can read and change the store. Ctrl-C ends it.",
                        "dim",
                    )
                )
            sys.stdout.flush()
            if not no_browser:  # `open` may not return until the browser ends
                threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
            server.serve_forever()
