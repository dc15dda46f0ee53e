"""The audit verb."""

from typing import Annotated

import typer

from ..._inspection.text import count
from ..._maintenance import audit as auditing
from ..._reports import AuditReport
from .. import exits
from ..json_input import Input
from ..options import (
    AsJson,
    ContractFile,
    KeyFile,
    StoreLocation,
    as_texts,
    load_contract,
    open_store,
)
from ..output import fields_of, say, say_json
from ..progress import progress


def audit(
    contract_file: ContractFile = None,
    canaries: Annotated[
        list[str] | None,
        typer.Option(
            "--canary",
            metavar="TEXT",
            callback=as_texts,
            help="Text that must not be readable. Repeatable.",
        ),
    ] = None,
    canary_file: Annotated[
        str | None,
        typer.Option(
            "--canary-file", metavar="FILE", help="Canaries, one a line. Use this for real secrets."
        ),
    ] = None,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """List the stored paths, and check them against a contract.

    Without --contract, each run is held against the contract that it was written under.
    """
    contract, wanted = load_contract(contract_file), list(canaries or ())
    if canary_file is not None:
        wanted += filter(None, map(str.strip, Input(canary_file).text.splitlines()))
    with open_store(location, key_file) as store, progress("Auditing") as meter:
        report = auditing.audit(store._engine, contract, wanted, meter.tick)
    if as_json:
        say_json({"ok": report.ok} | fields_of(report))
    else:
        _say_audited(report)
    if not report.ok:
        raise typer.Exit(exits.FOUND)


def _say_audited(report: AuditReport) -> None:
    findings = [
        f"{found.run}, {found.where}: {found.path}{': ' * bool(found.path)}{found.problem}"
        for found in report.findings
    ]
    for title, style, lines in (
        ("In clear", "bold", report.clear_paths),
        ("Sealed", "bold", report.sealed_paths),
        ("Rules that never matched", "bold yellow", report.unmatched_rules),
        ("Findings", "bold red", findings),
    ):
        if lines:
            say((title, style))
        for line in lines:
            say("  ", line)
    verdict = ("No findings", "green") if report.ok else (count(len(findings), "finding"), "red")
    say(verdict, f" in {count(report.records, 'record')}.")
