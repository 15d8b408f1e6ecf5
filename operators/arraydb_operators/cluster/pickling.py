"""Pickling operators to send them to a worker. Pickle is safe here, since a user's own cluster is trusted.

A stored array is sent as its index, which gives each chunk's place and checksum, so no worker opens the catalog.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from cloudpickle import Pickler

from arraydb_storage import Reservation, SpillFile
from arraydb_storage.system.files import FileLock
from arraydb_storage.versions.chunk_index import ChunkIndex

from ..arrays.chunked import ChunkedArray
from ..relational.cell_array import CellArray
from ..relational.tables.table import Table
from ..runtime.run import Run
from .worker import OnCluster, own_run

_MOST_BYTES = 1 << 26
"""Data in this process's memory that is larger than this is sent in shards, and not whole to every worker."""


def _same(value: Any) -> Any:
    return value


def _reopened(reopen: Callable[[Run], Any]) -> Any:
    return reopen(own_run())


class _Packer(Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, room: float) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.folders, self._room = set[str](), room

    def reducer_override(self, value: Any) -> Any:
        self._room -= value.nbytes if isinstance(value, np.ndarray) else 0
        is_array = isinstance(value, ChunkedArray | CellArray | Table)
        if reopen := is_array and getattr(value, "reopen", None):
            return _reopened, (reopen,)
        reads_files = is_array and not type(value).__module__.startswith("arraydb_operators.")
        if reads_files or isinstance(value, SpillFile | Reservation) or self._room < 0:
            raise pickle.PicklingError(type(value).__name__)
        if isinstance(value, OnCluster):
            return _same, (value.local,)
        if isinstance(value, Run):
            return own_run, ()
        if isinstance(value, FileLock):  # This process holds the lease for as long as the workers read.
            return _same, (None,)
        if isinstance(value, ChunkIndex):
            self.folders.add(str(value.folder))
        return super().reducer_override(value)


def pack(operator: Any) -> tuple[bytes, frozenset[str]] | None:
    """The pickle, and the folders of the stored arrays that it reads. `None` if it can only run in this process."""
    packer = _Packer(file := io.BytesIO(), _MOST_BYTES)
    try:
        packer.dump(operator)
    except (pickle.PicklingError, TypeError):  # The second is for locks and open files.
        return None
    return file.getvalue(), frozenset(packer.folders)


def pack_call(function: Any) -> bytes:
    _Packer(file := io.BytesIO(), float("inf")).dump(function)
    return file.getvalue()
