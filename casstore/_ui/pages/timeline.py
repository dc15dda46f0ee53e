"""A run: how it stands, and a page of its timeline."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from blake3 import blake3
from flask import Blueprint, render_template, request

from ..._errors import Corrupt
from ..._format import heads, positions
from ..._inspection.ending import ending_of
from ..._inspection.entries import Entry
from ..._inspection.overview import overview_of
from ..._inspection.threads import error_text, question_text
from ..._log.head_updates import check_latest_kept
from ..._log.view import View
from ..._maintenance.listing import run_info
from ..._recorder.ledger import Effect, token_of
from ..._recorder.timeline import Timeline
from ..._reports import RunInfo
from ..context import link_here, offset, requested_run, viewer
from ..rows import DURATIONS, STATUSES, TYPES, Page, Wanted, rows_of

pages = Blueprint("timeline", __name__)

_PAGE_LINES = 100
_NOTICE_LENGTH = 600


class Notices(NamedTuple):
    failure: Sequence[Entry] = ()
    doubts: Sequence[Effect] = ()
    questions: Sequence[tuple[str, str]] = ()  # names and tokens
    task_errors: Sequence[str] = ()
    interrupts: Sequence[str] = ()
    has_crashed: bool = False


@pages.get("/run")
def run() -> str:
    engine, view, wanted = viewer().engine, requested_run(), Wanted.requested()
    info, timeline = run_info(engine, view.key, view.stored_head), Timeline(engine, view.key)
    page, rows, notices, damage = Page([]), [], Notices(), ""
    try:
        page = _page(timeline, wanted)
        rows = rows_of(timeline, page, wanted)
        notices = _notices(timeline)
        check_latest_kept(timeline.head)
    except Corrupt as error:
        damage = str(error)
    return render_template(
        "live.html" if "part" in request.args else "run.html",
        **notices._asdict(),
        head=timeline.head,
        info=info,
        version=_version(view, info),
        damage=damage,
        rows=rows,
        earlier=page.lines[0].first if page.lines and page.has_earlier else None,
        later=page.lines[-1].first + 1 if page.lines and page.has_later else None,
        is_last_page=not page.has_later,
        wanted=wanted,
        is_filtered=wanted != Wanted(),
        choices={"type": TYPES, "status": STATUSES, "slow": DURATIONS},
    )


def _notices(timeline: Timeline) -> Notices:
    engine, head = viewer().engine, timeline.head
    failure, questions, doubts, thread = ending_of(engine, timeline, reveal=viewer().reveal)
    has_stopped = head.status in (heads.RUNNING, heads.FAILED) and not timeline.has_holder
    return Notices(
        failure,
        doubts,
        [(question.name, token_of(key)) for key, question in questions.items()],
        [error_text(error) for error in thread.errors] if thread else [],
        [question_text(each, _NOTICE_LENGTH) for each in thread.interrupts] if thread else [],
        has_crashed=has_stopped and not (failure or thread),
    )


def _page(timeline: Timeline, wanted: Wanted) -> Page:
    """The lines `from`, `before` or `around` a position."""
    passes = partial(wanted.passes, timeline.head.kind)
    if "from" in request.args:
        position, before = offset("from"), 0
    elif "around" in request.args:
        position, before = offset("around"), _PAGE_LINES // 2
    else:
        position, before = offset("before", positions.END), _PAGE_LINES
    after = _PAGE_LINES - before
    # One more line on each side tells whether there is a page there.
    earlier = timeline.last(before + 1, passes, position)
    later = timeline.first(after + 1, passes, position) if position <= timeline.head.last else []
    lines = earlier[max(0, len(earlier) - before) :] + later[:after]
    return Page(lines, len(earlier) > before, len(later) > after)


@pages.app_template_global()
def page_at(parameter: str = "before", value: int | None = None) -> str:
    """Another page of this timeline, with the same filters. By default it is the last."""
    return link_here(**dict.fromkeys(("from", "before", "around", "done")) | {parameter: value})


@pages.get("/version")
def version() -> str:
    view = requested_run()
    return _version(view, run_info(viewer().engine, view.key, view.stored_head))


def _version(view: View, info: RunInfo | None) -> str:
    """It changes when the page would. A kill and an answer both leave the run's head alone."""
    return blake3(view.stored_head + ascii(info).encode()).hexdigest(8)


@pages.get("/overview")
def overview() -> str:
    """It reads the whole run, so the timeline does not wait for it."""
    view = requested_run()
    found = overview_of(view)
    longest = max((column.seconds for column in found.columns), default=0)
    return render_template("overview.html", head=view.head, overview=found, longest=longest)
