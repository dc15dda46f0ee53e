"""Verbs that look after a store: gc and verify."""

from typing import Annotated

import typer

from ..._errors import AFTER_DAMAGE, InvalidInput
from ..._inspection.text import count, ranges, size
from ..._log.operations import now
from ..._maintenance.gc import collect
from ..._maintenance.retention import Policy
from ..._maintenance.verify import verify_store
from ..._reports import Damage, GcReport
from .. import exits
from ..options import AsJson, DryRun, KeyFile, StoreLocation, as_texts, open_store
from ..output import fields_of, say, say_json
from ..progress import progress


def gc(
    keep_last: Annotated[
        int | None,
        typer.Option("--keep-last", metavar="N", min=1, help="Keep each run's last N steps."),
    ] = None,
    keep_within: Annotated[
        str | None,
        typer.Option("--keep-within", metavar="AGE", help="Keep steps younger than, say, 7d."),
    ] = None,
    keep_every: Annotated[
        int | None, typer.Option("--keep-every", metavar="N", min=1, help="Keep every Nth step.")
    ] = None,
    idle: Annotated[
        str | None,
        typer.Option("--idle", metavar="AGE", help="Delete runs not written to for, say, 30d."),
    ] = None,
    globs: Annotated[
        list[str] | None,
        typer.Option(
            "--run", metavar="GLOB", callback=as_texts, help="Only runs that match. Repeatable."
        ),
    ] = None,
    dry_run: DryRun = False,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Thin history, erase what was deleted, and shrink the store.

    A step stays if any --keep rule wants it. With no rule, every step stays.
    """
    try:
        policy = Policy.parse(now(), keep_last, keep_within, keep_every, idle, globs)
    except InvalidInput as error:
        raise exits.UsageError(str(error)) from None
    with open_store(location, key_file) as store, progress("Collecting") as meter:
        report = collect(store._engine, policy, dry_run, meter.tick)
    if as_json:
        say_json(report)
    else:
        _say_collected(report)
        _say_skipped(report.skipped)
    if report.skipped:
        raise typer.Exit(exits.FOUND)


def _say_collected(report: GcReport) -> None:
    for name in report.dropped_runs:
        say((name, "bold"), ": the whole run")
    for name, steps in report.dropped_steps.items():
        say((name, "bold"), f": {count(len(steps), 'step')} ({ranges(steps)})")
    dropped = (
        f"{count(len(report.dropped_runs), 'run')},"
        f" {count(sum(map(len, report.dropped_steps.values())), 'step')} and"
        f" {count(report.dropped_log_entries, 'log record')}"
    )
    if report.dry_run:
        say(f"Would drop {dropped}. Nothing was changed.")
        return
    say(f"Dropped {dropped}, and swept {count(report.swept_chunks, 'chunk')}.")
    before, after = size(report.disk_bytes_before), size(report.disk_bytes_after)
    say(f"Freed {size(report.freed_bytes)}: {before} on disk before, {after} after.")


def _say_skipped(skipped: list[Damage]) -> None:
    if skipped:
        say(("Left alone:", "bold red"))
        _say_damage(skipped)
        say(f"{AFTER_DAMAGE}.")


def _say_damage(found: list[Damage]) -> None:
    for damage in found:
        steps = f", steps {ranges(damage.steps)}" if damage.steps else ""
        say((damage.run or "The store", "bold"), f"{steps}: {damage.problem}")


def verify(
    location: StoreLocation = None, key_file: KeyFile = None, as_json: AsJson = False
) -> None:
    """Check every chunk, manifest and chain. Needs no key."""
    with open_store(location, key_file) as store, progress("Verifying") as meter:
        report = verify_store(store._engine.backend, meter.tick)
    checked = f"{count(report.steps, 'step')} in {count(report.runs, 'run')}"
    if as_json:
        say_json({"ok": report.ok} | fields_of(report))
    elif report.ok:
        say(("No damage", "green"), f" in {checked}.")
    else:
        _say_damage(report.damage)
        say((f"Found {count(len(report.damage), 'fault')}", "bold red"), f" in {checked}.")
        say("`casstore copy --salvage STORE NEW_STORE` keeps all that is sound.")
    if not report.ok:
        raise typer.Exit(exits.FOUND)
