"""Verbs that move runs: copy, export and import."""

import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from ..._inspection.text import count, size
from ..._maintenance.archive import export_runs
from ..._maintenance.salvage import remains_in, remains_of, salvage
from ..._maintenance.transfer import copy_runs
from ..._maintenance.whole_run import chosen_keys
from ..._opening import _backend as open_backend
from ..._reports import CopyReport
from ..exits import UsageError
from ..importers import importer_for
from ..options import (
    AsJson,
    ChosenRuns,
    ContractFile,
    KeyFile,
    StoreLocation,
    load_contract,
    load_keyring,
    open_store,
    store_location,
)
from ..output import fields_of, say, say_json
from ..progress import progress
from ..receiving import receiving_store
from .upkeep import _say_damage as say_damage


def copy(
    places: Annotated[
        list[str],
        typer.Argument(
            metavar="[SOURCE] TARGET", help="Directories or URLs. The source defaults to --store."
        ),
    ],
    names: ChosenRuns = None,
    contract_file: ContractFile = None,
    new_key_file: Annotated[
        str | None,
        typer.Option("--new-key-file", metavar="FILE", help="Reseal under this file's newest key."),
    ] = None,
    reseal: Annotated[
        bool, typer.Option("--reseal", help="Write all history anew, under the newest key.")
    ] = False,
    salvages: Annotated[
        bool,
        typer.Option("--salvage", help="Rescue what is sound in a damaged store, into a new one."),
    ] = False,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Copy runs to another store, sending only what it lacks.

    With --contract or --new-key-file, all history is written anew under it.
    """
    *sources, destination = places if location is None else [location, *places]
    if len(sources) > 1:
        raise UsageError("give one target, and the source either before it or with --store")
    if salvages:
        if reseal or contract_file is not None or new_key_file is not None:
            raise UsageError("--salvage keeps contracts and keys; to change them, copy after it")
        _salvage(store_location(sources[0] if sources else None), destination, names, as_json)
        return
    contract = load_contract(contract_file)
    reseal = reseal or contract is not None or new_key_file is not None
    target_keys = key_file if new_key_file is None else new_key_file
    with open_store(sources[0] if sources else None, key_file) as source:
        if names:
            chosen_keys(source._engine.backend, names)  # a misspelt name must not create the target
        with (
            receiving_store(destination, target_keys, contract) as target,
            progress("Copying") as meter,
        ):
            report = copy_runs(
                source._engine, target._engine, names, reseal=reseal, tick=meter.tick
            )
    if as_json:
        say_json(report)
    else:
        say(f"{_moved('Resealed' if reseal else 'Copied', report)} Sent {size(report.sent_bytes)}.")
        _say_renamed(report)


def _salvage(source: str, destination: str, names: list[str] | None, as_json: bool) -> None:
    """The source is not opened as a store, which its damage may rule out."""
    with ExitStack() as stack:
        if os.path.isdir(directory := os.path.expanduser(source)):
            remains = remains_in(Path(directory))
            if Path(destination).expanduser().resolve().is_relative_to(Path(directory).resolve()):
                raise UsageError("the target of a salvage must lie outside the source")
        else:
            remains = remains_of(stack.enter_context(closing(open_backend(source, None, False))))
        target = stack.enter_context(receiving_store(destination, None, None))
        meter = stack.enter_context(progress("Salvaging"))
        report = salvage(remains, target._engine, names, meter.tick)
    if as_json:
        say_json(report)
        return
    say_damage(report.lost)
    outcome = "The list above is what was lost" if report.lost else "Nothing was lost"
    say(f"Salvaged {count(len(report.runs), 'run')}. {outcome}.")


def export(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The file to write.")],
    names: ChosenRuns = None,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Write runs to one portable file. Sealed values stay sealed."""
    if file == "-":
        raise UsageError("export writes to a file, not to standard output")
    with open_store(location, key_file) as store, progress("Exporting") as meter:
        report = export_runs(store._engine, Path(file), names, meter.tick)
    if as_json:
        say_json({"runs": report.runs, "file_bytes": report.sent_bytes})
    else:
        say(f"Exported {count(len(report.runs), 'run')} to {file} ({size(report.sent_bytes)}).")


def import_(
    path: Annotated[
        str,
        typer.Argument(
            metavar="PATH",
            help="A casstore export, a LangGraph SQLite file or an Agent Framework folder.",
        ),
    ],
    contract_file: ContractFile = None,
    allowed_types: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-type",
            metavar="MODULE:CLASS",
            help="A class of yours that Agent Framework checkpoints may load. Repeatable.",
        ),
    ] = None,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Add the runs of an export, or of a framework's own storage.

    The source is left untouched; stop whatever writes it. An export is added whole or not at all.
    For a framework, run the command again to add what is missing.

    A SqliteSaver file is refused if it is cut short, or holds pickled or encrypted checkpoints.
    With a -wal or -journal file, it is first copied to the temporary directory. Its older JSON
    values become msgpack, so the serializer's msgpack allowlist then applies to them.

    An Agent Framework folder holds pickles, so import only one that you trust. The module of each
    --allow-type class is imported.
    """
    contract, importer = load_contract(contract_file), importer_for(Path(path), allowed_types or [])

    def check() -> None:
        with progress("Checking"):
            importer.check(contract, load_keyring(key_file))

    with (
        receiving_store(location, key_file, contract, check) as store,
        progress("Importing") as meter,
    ):
        before = store._engine.backend.disk_bytes()
        report = importer.bring(store, meter)
        after = store._engine.backend.disk_bytes()
    if isinstance(report, CopyReport):
        source_bytes, summary = Path(path).stat().st_size, _moved("Imported", report)
        moved = fields_of(report)
    else:
        known = f"; {report.skipped:,} were there already" if report.skipped else ""
        added = f"{count(report.checkpoints, 'checkpoint')} in {count(report.runs, 'run')}"
        source_bytes, summary = report.source_bytes, f"Imported {added}{known}."
        moved = {"checkpoints": report.checkpoints, "skipped": report.skipped}
    if as_json:
        sizes = {"source_bytes": source_bytes, "disk_bytes_before": before}
        say_json(moved | sizes | {"disk_bytes_after": after})
    else:
        say(summary)
        if isinstance(report, CopyReport):
            _say_renamed(report)
        growth = f"from {size(before)} to {size(after)}"
        say(f"The source takes {size(source_bytes)}. The store went {growth}.")


def _say_renamed(report: CopyReport) -> None:
    for old, new in report.renamed.items():
        say(f"The name {old} was used again, so the earlier run is now ", (new, "bold"), ".")


def _moved(verb: str, report: CopyReport) -> str:
    known = f"; {len(report.unchanged):,} already up to date" if report.unchanged else ""
    return f"{verb} {count(len(report.runs) - len(report.unchanged), 'run')}{known}."
