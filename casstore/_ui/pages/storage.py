"""What the store and its largest runs take."""

import math

from flask import Blueprint, render_template, request

from ..._inspection.costs import largest_runs
from ..context import offset, viewer

pages = Blueprint("storage", __name__)

_PAGE_RUNS = 25
_MAX_TICKS = 5


@pages.get("/storage")
def storage() -> str:
    if "part" not in request.args:
        return render_template("storage.html")
    start, totals = offset("start"), viewer().store.stats()
    costs = list(largest_runs(viewer().engine, start, _PAGE_RUNS))
    sizes = [max(1, n) for cost in costs for n in (cost.stored_bytes, cost.head.logical_bytes)]
    low = math.floor(math.log10(min(sizes, default=1)))
    high = math.floor(math.log10(max(sizes, default=1))) + 1
    stride = math.ceil((high - low) / _MAX_TICKS)
    ticks = [10**power for power in range(low, high + stride, stride)]
    return render_template(
        "plot.html", totals=totals, costs=costs, ticks=ticks, start=start, page_size=_PAGE_RUNS
    )
