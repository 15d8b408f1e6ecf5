"""An embedded store for chunked, versioned arrays, with its own buffer pool. See docs/storage.md."""

from .block import Block, Vector
from .checkpoint import Checkpoint
from .column import Column
from .copying import backup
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
from .folder import FORMAT_VERSION
from .frames import Page
from .grid import Box, Grid
from .labels import Labels
from .part import Part
from .pool import BufferPool, Counters, Reservation
from .schema import Attribute, Dimension, Schema, Span
from .snapshot import Snapshot
from .spill import SpillFile
from .store import Store
from .survey import Report
from .verification import check
from .version import Version
from .writer import Writer

__all__ = [
    "FORMAT_VERSION", "AccessError", "Attribute", "Block", "Box", "BufferPool", "CancelledError", "Checkpoint",
    "Column", "ConflictError", "ConnectionLostError", "CorruptionError", "Counters", "DataError", "Dimension", "Error",
    "Grid", "InputOutputError", "Labels", "LimitError", "NotFoundError", "Page", "Part", "PositionError", "QueryError",
    "Report", "Reservation", "Schema", "Snapshot", "Span", "SpillFile", "Store", "Vector", "Version", "Writer",
    "backup", "check",
]  # fmt: skip
