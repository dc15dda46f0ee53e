"""Puts the verbs together, and parses the arguments."""

from functools import cache
from typing import Annotated, Any

import typer

from . import exits
from .help import Verb, Verbs
from .output import say
from .verbs import (
    audit,
    demo,
    folders,
    keys,
    log,
    redact,
    runs,
    steering,
    steps,
    transfer,
    ui,
    upkeep,
)

# typer does not export this class, and takes it from click or from its own copy by version.
_ParseError: Any = typer.BadParameter.__base__

_PANELS: dict[str, list[Any]] = {
    "Try it": [demo.demo],
    "In and out": [steps.save, steps.restore, folders.checkout],
    "Look": [ui.ui, runs.runs, log.log, steps.show, steps.diff, runs.stats],
    "Change runs": [runs.fork, runs.rm],
    "Steer": [steering.answer, steering.forget, steering.resolve],
    "Maintain": [upkeep.gc, upkeep.verify, transfer.copy, transfer.export, transfer.import_],
    "Secrets": [audit.audit, redact.redact],
}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version  # slow to load

        say(f"casstore {version('casstore')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Crash-proof state for long-running agents. Start with `casstore demo`."""


@cache
def command() -> Any:
    app = typer.Typer(cls=Verbs, add_completion=False, callback=_root)
    for panel, verbs in _PANELS.items():
        for verb in verbs:
            # The parser would take the steps in `diff RUN -2 -1` for options.
            settings = {"ignore_unknown_options": verb is steps.diff}
            name = verb.__name__.rstrip("_")
            app.command(name, cls=Verb, rich_help_panel=panel, context_settings=settings)(verb)
    key = typer.Typer(cls=Verbs, help="Create, list or rotate the keys in a key file.")
    for action in (keys.create, keys.list_, keys.rotate):
        key.command(action.__name__.rstrip("_"), cls=Verb)(action)
    app.add_typer(key, name="key", rich_help_panel="Secrets")
    return typer.main.get_command(app)


def run(arguments: list[str]) -> int:
    if not arguments:
        run(["--help"])
        return exits.USAGE
    root = command()
    try:
        with root.make_context("casstore", arguments) as context:
            root.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except _ParseError as error:
        path = error.ctx.command_path if error.ctx else "casstore"
        problem = error.format_message().rstrip(".")
        raise exits.UsageError(f"{problem} (see `{path} --help`)") from None
    return exits.DONE
