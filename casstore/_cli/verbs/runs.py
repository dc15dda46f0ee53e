"""Verbs for whole runs: runs, stats, fork, rm and resolve."""

from contextlib import suppress
from typing import Annotated

import typer

from ..._errors import Corrupt
from ..._log.head_updates import check_not_held
from ..._maintenance.whole_run import chosen_keys
from ..._recorder import resolving
from ..._reports import RunInfo
from ..exits import UsageError
from ..json_input import Input
from ..options import AsJson, DryRun, KeyFile, RunName, StoreLocation, as_text, as_texts, open_store
from ..output import Span, say, say_json, say_json_list, status, table
from ..text import size, when


def runs(location: StoreLocation = None, key_file: KeyFile = None, as_json: AsJson = False) -> None:
    """List the runs, and how each stands."""
    with open_store(location, key_file) as store:
        if as_json:
            say_json_list(store.runs())
            return
        header = "RUN", "STEPS", "LOGICAL", "UPDATED (UTC)", "STATUS"
        if not table(header, map(_row, store.runs()), right={1, 2}):
            say("The store has no runs.")


def _row(run: RunInfo) -> list[Span]:
    updated = when(run.updated) if run.updated else ""
    standing = status(run.status) if run.status else (run.adapter or "-", "dim")
    return [run.name, f"{run.steps:,}", size(run.logical_bytes), updated, standing]


def stats(
    location: StoreLocation = None, key_file: KeyFile = None, as_json: AsJson = False
) -> None:
    """Show what the store holds, and the room that takes."""
    with open_store(location, key_file) as store:
        totals = store.stats()
    if as_json:
        say_json(totals)
        return
    ratio = totals.logical_bytes / max(1, totals.disk_bytes)
    for name, value, remark in (
        ("Runs", f"{totals.runs:,}", ""),
        ("Steps", f"{totals.steps:,}", ""),
        ("Chunks", f"{totals.chunks:,}", ""),
        ("Logical", size(totals.logical_bytes), "every step's whole state, added up"),
        ("Stored", size(totals.stored_bytes), "after deduplication and compression"),
        ("On disk", size(totals.disk_bytes), f"{ratio:,.1f}x smaller than logical" * (ratio > 1)),
    ):
        say((f"{name:8}", "bold"), f"{value:>11}  ", (remark, "dim"))


def fork(
    run: RunName,
    name: Annotated[str, typer.Argument(metavar="NEW", callback=as_text, help="The fork's name.")],
    step: Annotated[
        int,
        typer.Option(
            "--step", metavar="N", show_default="the latest", help="The fork's last step."
        ),
    ] = -1,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Start a new run from a step of another."""
    with open_store(location, key_file) as store:
        forked = store.run(run).fork(name, at=step)
        reached = store._engine.log.view(forked._key).step(-1).step
    if as_json:
        say_json({"run": name, "source": run, "step": reached})
    else:
        say(f"Forked {run} at step {reached} as ", (name, "bold"), ".")


def rm(
    names: Annotated[
        list[str], typer.Argument(metavar="RUN", callback=as_texts, help="The runs' names.")
    ],
    dry_run: DryRun = False,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Delete runs. The next gc erases their bytes."""
    names = list(dict.fromkeys(names))
    with open_store(location, key_file) as store:
        engine = store._engine
        # One run that is misspelt or being recorded stops the command before any is deleted.
        for key in chosen_keys(engine.backend, names):
            with suppress(Corrupt):
                check_not_held(engine.backend, key, engine.log.view(key).read_head())
        for name in names:
            if not dry_run:
                store.delete(name)
            if not as_json:
                say("Would delete " if dry_run else "Deleted ", (name, "bold"), ".")
    if as_json:
        say_json({"dry_run": dry_run, "runs": names})
    elif not dry_run:
        say(("`casstore gc` erases the bytes and frees the room.", "dim"))


def resolve(
    run: RunName,
    effect: Annotated[
        str,
        typer.Argument(metavar="EFFECT", callback=as_text, help="As `casstore log` names it."),
    ],
    result_file: Annotated[
        str | None,
        typer.Option(
            "--applied", metavar="FILE", help="It happened. FILE holds its result, as JSON."
        ),
    ] = None,
    not_applied: Annotated[
        bool, typer.Option("--not-applied", help="It did not happen, so a resume may run it.")
    ] = False,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Settle an effect that is in doubt."""
    applied = result_file is not None
    if applied == not_applied:
        raise UsageError("give either --applied FILE or --not-applied")
    result = None if result_file is None else Input(result_file).value()
    with open_store(location, key_file) as store:
        label = resolving.resolve(store._engine, run, effect, applied=applied, result=result)
    if as_json:
        say_json({"run": run, "effect": label, "applied": applied})
    elif applied:
        say((label, "bold"), " is settled as applied. A resume replays this result.")
    else:
        say((label, "bold"), " is settled as not applied. A resume runs it.")
