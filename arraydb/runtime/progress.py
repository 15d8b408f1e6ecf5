"""A progress bar on standard error, shown in a terminal once work has lasted half a second."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from threading import Lock, Timer
from time import monotonic
from typing import Any

from arraydb_operators.runtime.run import Progress

from .printable import printable

DELAY_SECONDS = 0.5


class _Bar:
    def __init__(self) -> None:
        self._began = monotonic()
        self._display: Any = None
        self._timer: Timer | None = None
        self._opening, self._closed = Lock(), False

    def __call__(self, stage: str, done: int, total: int, note: str) -> None:
        if monotonic() >= self._began + DELAY_SECONDS and self._open():
            fields = {"steps": f"{done}/{total}", "note": printable(note)}
            # A task that reaches its total stops its clock, and another stage may follow.
            self._display.update(self._task, description=printable(stage), completed=done, total=total + 1e-3, **fields)

    def open_unasked(self) -> None:
        """Show the bar after the delay, even if the work reports no progress."""
        if self._timer is None:
            self._timer = Timer(DELAY_SECONDS, self._open)
            self._timer.start()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        with self._opening:
            self._closed = True
            if self._display:
                self._display.stop()

    def _open(self) -> bool:
        with self._opening:
            if self._display is None and not self._closed:
                from rich import progress  # Deferred for start-up time.
                from rich.console import Console

                names = "description", "fields[steps]", "fields[note]"
                stage, steps, note = (progress.TextColumn(f"{{task.{name}}}", markup=False) for name in names)
                columns = stage, progress.BarColumn(24), steps, progress.TimeElapsedColumn(), note
                display = progress.Progress(
                    *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
                )
                self._task, self._display = display.add_task("Working", total=None, steps="", note=""), display
                display.start()
            return not self._closed


_shared: ContextVar[_Bar | None] = ContextVar("shared", default=None)


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Progress | None]:
    if not (wanted and sys.stderr is not None and sys.stderr.isatty()):
        yield None
    elif bar := _shared.get():
        bar.open_unasked()
        yield bar
    else:
        with closing(_Bar()) as bar:
            yield bar


@contextmanager
def one_bar() -> Iterator[None]:
    """Use one bar for all the work in the block, and show it even for work that reports no steps.

    Print nothing inside the block.
    """
    with closing(_Bar()) as bar:
        token = _shared.set(bar)
        try:
            yield
        finally:
            _shared.reset(token)
