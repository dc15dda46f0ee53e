"""The progress display. It goes to standard error, and only if that is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class Meter:
    """The work only counts here; the display reads the numbers in its own time."""

    def __init__(self, total: int | None) -> None:
        self.done = 0
        self.total = total

    def tick(self) -> None:
        self.done += 1

    def update(self, done: int, total: int) -> None:
        self.done, self.total = done, total


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Meter]:
    meter = Meter(total)
    if not sys.stderr.isatty():
        yield meter
        return
    # Scripts never need these, and they are slow to load.
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def draw() -> Table:
        of = f" of {meter.total:,}" if meter.total else ""
        grid = Table.grid(padding=(0, 2))
        bar = ProgressBar(meter.total, meter.done, width=30, complete_style="cyan")
        grid.add_row(Text(title), bar, Text(f"{meter.done:,}{of}"))
        return grid

    with Live(
        console=Console(stderr=True),
        get_renderable=draw,
        refresh_per_second=15,
        transient=True,
        redirect_stdout=False,
    ):
        yield meter
