"""The redact verb."""

from typing import Annotated

import typer

from ..._errors import InvalidInput
from ..._inspection.text import count
from ..._reports import RedactReport
from .. import exits
from ..json_input import Input
from ..options import AsJson, DryRun, KeyFile, StoreLocation, open_store
from ..output import say, say_json
from ..progress import progress


def redact(
    text_file: Annotated[
        str,
        typer.Option(
            "--text-file",
            metavar="FILE",
            help="The text, on one line; - for standard input. A shell would remember an argument.",
        ),
    ],
    dry_run: DryRun = False,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Replace a text wherever it is stored, and erase its bytes."""
    from ..._maintenance.redaction.store import redact as redact_store

    text = _one_line(Input(text_file))
    with open_store(location, key_file) as store, progress("Redacting") as meter:
        report = redact_store(store._engine, text, dry_run, meter.tick)
        is_directory = store._engine.directory is not None
    if as_json:
        say_json(report)
    else:
        _say_redacted(report)
        server = "" if is_directory else ", nor the server's free pages and WAL"
        say(f"This does not reach backups, exports or working folders{server}.")
    if report.unreached:
        raise typer.Exit(exits.FOUND)


def _one_line(file: Input) -> str:
    """Several lines are more likely a list of texts than one, which would then match nothing."""
    lines = [line.strip() for line in file.text.splitlines() if line.strip()]
    if len(lines) != 1:
        raise InvalidInput(f"{file.name} has {len(lines)} lines of text; redact one at a time")
    return lines[0]


def _say_redacted(report: RedactReport) -> None:
    for name in report.runs:
        say((name, "bold"))
    places = (
        f"{count(report.steps, 'step')}, {count(report.calls, 'call')},"
        f" {count(report.labels, 'label')} and {count(report.files, 'file')}"
        f" of {count(len(report.runs), 'run')}"
    )
    if report.dry_run:
        say(f"Would replace the text in {places}. Nothing was changed.")
    else:
        say(f"Replaced the text in {places}.")
    if report.unreached:
        say(("Not reached", "bold red"))
    for found in report.unreached:
        place = ", ".join(filter(None, (found.run, found.where, found.path)))
        say(f"  {place}: {found.problem}")
