"""An array with spare room at its end, so that appending does not copy what is already there."""

import threading

import numpy as np

from .values import Values


class GrowingArray:
    """A value never changes once it is written, so views of every earlier length stay valid."""

    def __init__(self, values: Values, spare: int = 0) -> None:
        self._buffer = np.empty(len(values) + len(values) // 8 + spare, values.dtype)
        self._buffer[: len(values)] = values
        self._used, self._lock = len(values), threading.Lock()

    def appended(self, length: int, more: Values) -> "GrowingArray":
        """The first `length` values and then `more`. It is a copy if the room after those is used or too small."""
        with self._lock:
            if self._used == length and length + len(more) <= len(self._buffer):
                self._buffer[length : length + len(more)] = more
                self._used += len(more)
                return self
        return GrowingArray(self._buffer[:length], len(more)).appended(length, more)

    def first(self, length: int) -> Values:
        view = self._buffer[:length]
        view.flags.writeable = False
        return view
