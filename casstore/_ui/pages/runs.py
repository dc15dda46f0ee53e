"""The list of runs."""

import heapq
from collections import Counter
from itertools import islice

from flask import Blueprint, render_template, request

from ..._format import heads
from ..._inspection.runs import outcome_of, remark_on, search_runs
from ..._maintenance.listing import DAMAGED, IN_DOUBT, RUN_STATUSES
from ..._reports import RunInfo
from ..context import key_of, link_here, offset, run_reference, viewer

pages = Blueprint("runs", __name__)

_PAGE_RUNS = 25
_NOTABLE = IN_DOUBT, heads.WAITING, DAMAGED, heads.FAILED, heads.RUNNING


@pages.get("/")
def listing() -> str:
    engine, given = viewer().engine, request.args
    text, status = given.get("q", "").strip(), given.get("status") or None
    by_activity, start = given.get("sort") == "activity", offset("start")
    if by_activity:
        found = search_runs(engine, text, status)
        runs = heapq.nlargest(start + _PAGE_RUNS + 1, found, key=_last_activity)[start:]
    else:
        after = key_of(given["after"]) if given.get("after") else b""
        runs = list(islice(search_runs(engine, text, status, after), _PAGE_RUNS + 1))
    following = None
    if runs[_PAGE_RUNS:] and by_activity:
        following = link_here(start=start + _PAGE_RUNS)
    elif runs[_PAGE_RUNS:]:
        following = link_here(after=run_reference(runs[_PAGE_RUNS - 1].name))
    return render_template(
        "runs.html",
        rows=[(run, remark_on(run, outcome_of(engine, run))) for run in runs[:_PAGE_RUNS]],
        statuses=RUN_STATUSES,
        text=text,
        status=status,
        by_activity=by_activity,
        is_first_page=not (start or given.get("after")),
        following=following,
    )


def _last_activity(run: RunInfo) -> float:
    return run.updated.timestamp() if run.updated else 0


@pages.get("/attention")
def attention() -> str:
    """It reads every run, so the list does not wait for it."""
    counts, total = Counter[str | None](), 0
    for run in search_runs(viewer().engine):
        total += 1
        counts.update({run.status, heads.WAITING if run.waiting_for else None})
    notable = [(status, counts[status]) for status in _NOTABLE if counts[status]]
    return render_template("attention.html", total=total, notable=notable)
