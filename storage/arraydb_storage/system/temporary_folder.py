"""A temporary folder that a clean-up can tell from one that a killed process left."""

import os
import shutil
import tempfile
import weakref
from contextlib import nullcontext
from pathlib import Path

from ..errors import io_errors
from .files import FileLock


class TemporaryFolder:
    """It is locked for as long as it is in use, and deleted with this object."""

    PREFIX = "arraydb-files-"

    def __init__(self, parent: Path | None) -> None:
        # The lock on the parent keeps a clean-up away between creating the folder and locking it.
        with io_errors("create a temporary folder"), FileLock(parent, shared=True) if parent else nullcontext():
            self.path = Path(tempfile.mkdtemp(prefix=self.PREFIX, dir=parent))
            self._lock = FileLock(self.path)
        self.delete = weakref.finalize(self, _delete, self.path, os.getpid())


def _delete(path: Path, process: int) -> None:
    if os.getpid() == process:  # A forked child leaves its parent's files alone.
        shutil.rmtree(path, ignore_errors=True)
