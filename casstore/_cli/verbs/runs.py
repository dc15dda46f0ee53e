"""Verbs for whole runs: runs, stats, fork and rm."""

from contextlib import suppress
from itertools import starmap
from typing import Annotated

import typer

from ..._errors import Corrupt
from ..._format import heads
from ..._inspection.runs import has_status, outcome_of, remark_on
from ..._inspection.text import size, when
from ..._inspection.threads import Outcome
from ..._log.head_updates import check_not_held
from ..._maintenance.listing import RUN_STATUSES
from ..._maintenance.whole_run import chosen_keys
from ..._recorder.timeline import DONE
from ..._reports import RunInfo
from ..options import (
    AsJson,
    DryRun,
    KeyFile,
    RunName,
    StoreLocation,
    as_text,
    as_texts,
    check_choice,
    open_store,
)
from ..output import Span, fields_of, say, say_json, say_json_list, status, table


def runs(
    wanted: Annotated[
        str | None,
        typer.Option("--status", metavar="STATUS", help=f"One of: {', '.join(RUN_STATUSES)}."),
    ] = None,
    prefix: Annotated[
        str, typer.Option("--prefix", metavar="TEXT", help="Only names that start with this.")
    ] = "",
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """List the runs, and how each stands.

    A recorded run is running, finished, failed, waiting or in doubt. A LangGraph thread is
    unfinished if its graph is running, was killed, or is paused by interrupt_before or
    interrupt_after. A graph with its own Pregel triggers has a status only when it fails or waits.
    """
    wanted = heads.FINISHED if wanted == DONE else wanted
    check_choice("--status", wanted, RUN_STATUSES)
    with open_store(location, key_file) as store:
        found = (run for run in store.runs(as_text(prefix)) if has_status(run, wanted))
        rows = ((run, outcome_of(store._engine, run)) for run in found)
        if as_json:
            say_json_list(fields_of(run) | (why.report() if why else {}) for run, why in rows)
            return
        header = "RUN", "STEPS", "LOGICAL", "UPDATED (UTC)", "STATUS", ""
        if not table(header, starmap(_row, rows), right={1, 2}):
            say("No run matches." if wanted or prefix else "The store has no runs.")


def _row(run: RunInfo, outcome: Outcome | None) -> list[Span]:
    updated = when(run.updated) if run.updated else ""
    standing = status(run.status) if run.status else (run.adapter or "-", "dim")
    sizes = f"{run.steps:,}", size(run.logical_bytes)
    return [run.name, *sizes, updated, standing, remark_on(run, outcome)]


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
        list[str], typer.Argument(metavar="RUN...", callback=as_texts, help="The runs' names.")
    ],
    dry_run: DryRun = False,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Delete runs. The next gc erases their bytes.

    If one is missing or being recorded, none is deleted.
    """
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
