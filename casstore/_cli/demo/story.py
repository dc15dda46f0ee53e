"""Runs the demo, and tells what happens as it goes."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from ..._errors import Error
from ..._format.heads import run_key
from ..._inspection.text import size
from ..._store import Store
from ..output import bar
from ..progress import progress
from .agent import BATCH, DOCUMENTS, PAYS_AFTER
from .world import Attempt, invoice, run_agent

Say = Callable[..., None]

_KILL_AT = PAYS_AFTER + 2
_EARLY_STEP = 2
_BAR_WIDTH = 30
_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Outcome:
    run: str
    documents: int
    calls_before_kill: int
    calls_after_resume: int
    calls_saved: int
    payments: int
    steps: int
    logical_bytes: int
    added_bytes: int


def tell(store: Store, location: str, say: Say) -> Outcome:
    name, before = _free_name(store), store.stats()
    say()
    say(("casstore demo", "bold"))
    say(f"An agent extracts {DOCUMENTS} invoices, one API call each, and pays one of them.")
    say(f"It saves its state after every {BATCH}. Calls are counted outside the store.")

    _heading(say, 1, "Run it, and kill it")
    first = _attempt(location, name, _KILL_AT)
    _say_span(say, first, "red")
    say(
        f"   It paid inv-{PAYS_AFTER}, and got ",
        ("SIGKILL", "bold red"),
        f" inside call {_KILL_AT}.",
    )
    _wait_until_free(store, name)
    saved = len(store.run(name).restore()["invoices"])

    _heading(say, 2, "Start it again, with the same command")
    second = _attempt(location, name, None)
    _say_span(say, second, "green")
    resumed = second.extracted[0]
    say(f"   Invoices 1-{saved} came from the last snapshot.")
    say(f"   Calls {saved + 1}-{resumed - 1} and the payment were replayed from the log.")

    _heading(say, 3, "Go back to any step")
    run, expected = store.run(name), [invoice(n + 1) for n in range(DOCUMENTS)]
    early = run.restore(_EARLY_STEP)["invoices"]
    if run.restore()["invoices"] != expected or early != expected[: (_EARLY_STEP + 1) * BATCH]:
        raise Error("the demo restored other invoices than it extracted")
    last = f"{early[-1]['number']}, from {early[-1]['vendor']}"
    say(
        "   ",
        (f"run.restore({_EARLY_STEP})", "cyan"),
        f" has {len(early)} invoices; the last is {last}.",
    )

    head, after = store._engine.log.view(run_key(name)).read_head(), store.stats()
    outcome = Outcome(
        name,
        DOCUMENTS,
        len(first.extracted),
        len(second.extracted),
        DOCUMENTS - len(second.extracted),
        first.payments + second.payments,
        head.steps,
        head.logical_bytes,
        # A store with free pages takes a run without growing.
        max(after.disk_bytes - before.disk_bytes, after.stored_bytes - before.stored_bytes),
    )
    _say_savings(say, outcome)
    return outcome


def _free_name(store: Store) -> str:
    names = (f"demo-{number}" if number > 1 else "demo" for number in count(1))
    return next(name for name in names if not store._engine.log.view(run_key(name)).find_head())


def _attempt(location: str, name: str, kill_at: int | None) -> Attempt:
    with progress(" ", DOCUMENTS) as meter:
        return run_agent(location, name, kill_at, lambda done: meter.update(done, DOCUMENTS))


def _wait_until_free(store: Store, name: str) -> None:
    """On PostgreSQL, a dead holder keeps its run until its lease ends."""
    with progress("   Waiting for the dead agent's lease to end"):
        while store._engine.backend.held(run_key(name)):
            time.sleep(_POLL_SECONDS)


def _heading(say: Say, number: int, title: str) -> None:
    say()
    say((f"{number}. {title}", "bold"))


def _say_span(say: Say, attempt: Attempt, style: str) -> None:
    first, last = attempt.extracted[0], attempt.extracted[-1]
    start, stop = (round(_BAR_WIDTH * at / DOCUMENTS) for at in (first - 1, last))
    before, after = bar(start, faint=True), bar(_BAR_WIDTH - stop, faint=True)
    middle = bar(stop - start), style
    say("   ", (before, "dim"), middle, (after, "dim"), f"  made calls {first}-{last}")


def _say_savings(say: Say, outcome: Outcome) -> None:
    def compare(
        title: str, rival: str, theirs: int, ours: int, spell: Callable[[int], str]
    ) -> None:
        share = max(1, round(_BAR_WIDTH * ours / theirs))
        say(f"   {title}")
        say(f"     {rival:16}{spell(theirs):>9}  ", (bar(_BAR_WIDTH), "dim"))
        say(f"     {'casstore':16}", (f"{spell(ours):>9}  ", "bold"), (bar(share), "green"))

    _heading(say, 4, "What that saved")
    compare(
        "API calls after the crash", "starting over", DOCUMENTS, outcome.calls_after_resume, str
    )
    stored = f"Storage for all {outcome.steps} steps (casstore also holds the log)"
    compare(stored, "whole snapshots", outcome.logical_bytes, outcome.added_bytes, size)
    say()
    ratio = outcome.logical_bytes / max(1, outcome.added_bytes)
    calls = f"{outcome.calls_saved} calls saved, {outcome.payments} payment made"
    say((f"{calls}, {ratio:.0f}x less storage.", "bold green"))
