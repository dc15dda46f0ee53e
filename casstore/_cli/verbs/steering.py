"""Verbs that change what a recorded run does next: forget, answer and resolve."""

import warnings
from typing import Annotated

import typer

from ..._inspection.text import count
from ..._values.diff import ABSENT
from ..exits import UsageError
from ..json_input import Input
from ..options import AsJson, KeyFile, RunName, StoreLocation, as_text, as_texts, open_store
from ..output import say, say_json


def forget(
    run: RunName,
    ids: Annotated[
        list[str],
        typer.Argument(metavar="ID...", callback=as_texts, help="As `casstore log` gives them."),
    ],
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Have calls run again, with the calls around them."""
    with open_store(location, key_file) as store, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        forgotten = store.run(run).forget(*ids)
    remarks = [str(warning.message) for warning in caught]
    if as_json:
        say_json({"run": run, "forgotten": forgotten, "warnings": remarks})
        return
    say(f"Forgot {count(len(forgotten), 'call')} of ", (run, "bold"), f": {', '.join(forgotten)}.")
    for remark in remarks:
        say(("Warning: ", "yellow"), remark)
    say(("If a snapshot already reflects them, start the job with from_start=True.", "dim"))


def answer(
    run: RunName,
    name: Annotated[
        str, typer.Argument(metavar="NAME", callback=as_text, help="The question's name.")
    ],
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="The answer, as JSON; - is standard input.")
    ],
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Answer a question that a run has asked."""
    value = Input(file).value()
    with open_store(location, key_file) as store:
        store.run(run).answer(name, value)
    if as_json:
        say_json({"run": run, "question": name})
    else:
        say((name, "bold"), " is answered. Start the job again, and it goes on.")


def resolve(
    run: RunName,
    effect: Annotated[
        str,
        typer.Argument(
            metavar="EFFECT",
            callback=as_text,
            help="As `casstore log` names it. After a salvage, * is all that have no record.",
        ),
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
    result = ABSENT if result_file is None else Input(result_file).value()
    with open_store(location, key_file) as store:
        label = store.run(run).resolve(effect, result=result, applied=applied)
    if as_json:
        say_json({"run": run, "effect": label, "applied": applied})
    elif label == "*":
        say("Effects without a record are no longer in doubt. A resume runs them.")
    elif applied:
        say((label, "bold"), " is settled as applied. A resume replays this result.")
    else:
        say((label, "bold"), " is settled as not applied. A resume runs it.")
