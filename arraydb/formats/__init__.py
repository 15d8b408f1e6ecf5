"""Files in and out. The suffix of a path picks the format."""

import os
from collections.abc import Callable
from typing import NamedTuple

from arraydb_operators.chunked import ChunkedArray
from arraydb_operators.run import Run
from arraydb_storage import QueryError

from . import npy


class Format(NamedTuple):
    read: Callable[[str], ChunkedArray]
    write: Callable[[ChunkedArray, str, Run], None]


FORMATS = {".npy": Format(npy.NpyArray, npy.write)}


def read(path: str) -> ChunkedArray:
    """Open a file as a lazy array."""
    return _format(path).read(os.path.expanduser(path))


def write(array: ChunkedArray, path: str, run: Run) -> None:
    """Stream an array into a file. A failure leaves what was at `path` as it was."""
    _format(path).write(array, os.path.expanduser(path), run)


def _format(path: str) -> Format:
    if "\0" in path:
        raise QueryError(f"{path!r} is not a path: it holds a NUL character")
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in FORMATS:
        cause = f"the suffix {suffix} is not supported" if suffix else "it has no suffix"
        raise QueryError(f"cannot tell the format of '{path}': {cause}; use {', '.join(FORMATS)}")
    return FORMATS[suffix]
