"""An embedded store for chunked, versioned arrays, with its own buffer pool. `Store` is the entry point."""

import sys

if sys.platform == "win32":
    raise ImportError("arraydb needs Linux or macOS, for their file locks; on Windows, run it under WSL 2")

from .buffer.frames import Page
from .buffer.pool import BufferPool, Counters, Reservation
from .buffer.spill import SpillFile
from .catalog.folder import FORMAT_VERSION
from .errors import (
    AccessError,
    CancelledError,
    ConflictError,
    ConnectionLostError,
    CorruptionError,
    DataError,
    Error,
    InputOutputError,
    LimitError,
    NotFoundError,
    PositionError,
    QueryError,
)
from .grid import Box, Grid
from .maintenance.backup import backup
from .maintenance.check import check
from .maintenance.saved_progress import Checkpoint
from .maintenance.survey import Report
from .schema.block import Block, Vector
from .schema.definition import Attribute, Dimension, Schema, Span
from .schema.labels import Labels
from .segments.version import Version
from .store import Store
from .transaction import StoreTransaction
from .versions.column import Column
from .versions.part_reader import Part
from .versions.snapshot import Snapshot
from .versions.writer import Writer

__all__ = [
    "FORMAT_VERSION", "AccessError", "Attribute", "Block", "Box", "BufferPool", "CancelledError", "Checkpoint",
    "Column", "ConflictError", "ConnectionLostError", "CorruptionError", "Counters", "DataError", "Dimension", "Error",
    "Grid", "InputOutputError", "Labels", "LimitError", "NotFoundError", "Page", "Part", "PositionError", "QueryError",
    "Report", "Reservation", "Schema", "Snapshot", "Span", "SpillFile", "Store", "StoreTransaction",
    "Vector", "Version", "Writer",
    "backup", "check",
]  # fmt: skip
