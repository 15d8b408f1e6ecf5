"""State shared by the files of one glob while they are read: options, the memory taken by labels, and notices."""

import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from arraydb_operators.runtime.run import Run
from arraydb_storage import Labels

from ...runtime.turns import turns
from ..contents import Gridded, Matches
from ..files.source import Source, each_source
from ..options import ReadOptions


class Reading:
    def __init__(self, options: ReadOptions, run: Run | None = None, file_count: int = 1) -> None:
        self.options, self.run, self.file_count = options, run, file_count
        self.label_bytes = run.reservation.pool.capacity // 4 if run else None
        """The room that is left for labels of several dimensions, which are held in memory."""
        self._labels: dict[tuple[Hashable, ...], Labels] = {}
        self._said: set[str] = set()
        self._fills: dict[Hashable, int] = {}
        self._lock, self._reported = threading.Lock(), 0

    def shared(self, labels: Labels) -> Labels:
        """Return an equal set of labels that was read earlier, if there is one, so that files on one grid share one
        copy.
        """
        key = labels.name, labels.digest, labels.values.shape, repr(labels.metadata), labels.extra_axes
        if key not in self._labels and self.label_bytes is not None:
            self.label_bytes -= labels.values.nbytes
        return self._labels.setdefault(key, labels)

    def has_room(self, name: str, nbytes: int) -> bool:
        """Return whether more labels fit in memory. A name seen before is assumed to be shared, and to need no more."""
        if self.label_bytes is None:
            return True
        return nbytes <= self.label_bytes or (self.label_bytes >= 0 and any(key[0] == name for key in self._labels))

    def notice(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            logging.getLogger("arraydb").warning("%s", text)

    def count_default_fills(self, box: Hashable, count: int) -> None:
        """Record how many default fill values one box of a variable holds. A box that is read twice counts once."""
        with self._lock:
            self._fills[box] = count
        if not any(turn.defer(self._report_default_fills) for turn in turns.get()):
            self._report_default_fills()

    def _report_default_fills(self) -> None:
        with self._lock:
            total, earlier = sum(self._fills.values()), self._reported
            self._reported = total
        if total > earlier:
            self.notice(
                f"{total:,} of the values read equal NetCDF's default fill for their type, which marks cells that were "
                "never written, so they are NULL. To keep them as values, give default_fill false."
            )


def reading_all(
    read: Callable[[Source, Reading], Gridded | Matches],
) -> Callable[[Sequence[Source], ReadOptions, Run], Any]:
    """Turn a function that reads one file into a format's `read_all`, which reads a list of files."""

    def read_all(sources: Sequence[Source], options: ReadOptions, run: Run) -> list[Gridded | Matches]:
        reading = Reading(options, run, len(sources))
        return each_source(sources, lambda source: read(source, reading), run)

    return read_all
