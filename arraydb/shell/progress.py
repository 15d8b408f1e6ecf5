"""A progress bar on standard error, for work that lasts in a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from arraydb_operators.run import Progress

from .render import printable

DELAY_SECONDS = 0.5


class _Bar:
    def __init__(self) -> None:
        self._due = monotonic() + DELAY_SECONDS
        self.display: Any = None

    def __call__(self, stage: str, done: int, total: int, note: str) -> None:
        if self.display is None:
            if monotonic() < self._due:
                return
            from rich import progress
            from rich.console import Console

            columns = progress.BarColumn(24), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
            first, last = (
                progress.TextColumn(each, markup=False) for each in ("{task.description}", "{task.fields[note]}")
            )
            self.display = progress.Progress(
                first, *columns, last, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._task = self.display.add_task("", note="")
            self.display.start()
        self.display.update(self._task, description=printable(stage), completed=done, total=total, note=printable(note))


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Progress | None]:
    bar = _Bar() if wanted and sys.stderr is not None and sys.stderr.isatty() else None
    try:
        yield bar
    finally:
        if bar and bar.display:
            bar.display.stop()
