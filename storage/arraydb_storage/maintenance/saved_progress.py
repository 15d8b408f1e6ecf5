"""Checkpoints: the saved progress of long work, as a folder of `.npz` files that are replaced whole.

Losing one only costs time.
"""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from ..errors import io_errors
from ..schema.values import Values
from ..system.files import FileLock

Saved = tuple[Any, list[Values]]
"""Plain JSON data, and arrays."""


def _outline(arrays: Sequence[Values]) -> Values:
    """Return the arrays' types and shapes as bytes.

    They are saved too, since zip has no checksum for its list of members.
    """
    return np.frombuffer(str([(each.dtype.str, each.shape) for each in map(np.asarray, arrays)]).encode(), np.uint8)


class Checkpoint:
    """Saved progress.

    Nothing is written until `interval` seconds have passed. If two share a folder, only one of them uses it.
    """

    def __init__(self, folder: Path, interval: float) -> None:
        self._folder, self._interval, self._last = folder, interval, monotonic()
        self._lock = FileLock.if_free(folder)

    @property
    def due(self) -> bool:
        return monotonic() - self._last >= self._interval

    def save(self, name: str, record: Any, arrays: Sequence[Values]) -> None:
        with io_errors(f"save a checkpoint in {self._folder.parent}"):
            if self._lock is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._lock = FileLock.if_free(self._folder)
            if self._lock is not None:
                with open(self._folder / "draft", "wb") as file:
                    contents = [np.frombuffer(json.dumps(record).encode(), np.uint8), *arrays]
                    np.savez(file, _outline(contents), *contents)
                os.replace(file.name, self._folder / f"{name}.npz")
        self._last = monotonic()

    def load(self, name: str) -> Saved | None:
        """Return what was saved under `name`, or `None` if nothing was or the file is damaged."""
        if self._lock is None:
            return None
        try:
            with open(self._folder / f"{name}.npz", "rb") as file, np.load(file) as archive:
                outline, record, *arrays = archive.values()
                whole = np.array_equal(outline, _outline([record, *arrays]))
                return (json.loads(record.tobytes()), arrays) if whole else None
        except Exception:  # A damaged archive fails in many ways, and each means starting over.
            return None

    def close(self, *, finished: bool) -> None:
        if self._lock is not None:
            if finished:
                shutil.rmtree(self._folder, ignore_errors=True)
            self._lock.release()
