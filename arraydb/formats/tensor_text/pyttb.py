"""The text files that `export_data` writes in pyttb and in MATLAB's Tensor Toolbox.

A file begins with its kind, a line with the number of modes and a line with their lengths. A `tensor` then lists its
values in column-major order, and a `matrix` in row-major order. A `ktensor` gives its rank and its weights, and then
each factor as a `matrix`. An `sptensor` gives the number of its non-zeros, which follow as in a FROSTT file.
"""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.cp.model import CpModel
from arraydb_operators.relational.tables.table import batch_rows
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, LimitError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values
from arraydb_storage.system.sizes import format_size

from ...options import shown
from ..contents import Gridded
from ..files.row_major import DenseArray
from ..files.source import Scratch
from ..schema_json import from_tensors

Lines = Iterator[tuple[int, str]]
"""The lines that are not blank, with their numbers."""
DENSE_KINDS = ("tensor", "matrix", "ktensor")
_FLOAT = np.dtype(np.float64)


def sptensor_header(kind: str, lines: Lines) -> tuple[Shape, int]:
    """Return the shape and the number of non-zeros."""
    if kind != "sptensor":
        raise DataError(
            f"it begins with {shown(kind)}; only lists of non-zeros and pyttb's sptensor, tensor, matrix and ktensor "
            "are read"
        )
    return _shape(kind, lines), _whole_numbers(kind, lines, 1, "the number of entries")[0]


def read_dense(kind: str, lines: Lines, scratch: Scratch, run: Run) -> Gridded:
    shape = _shape(kind, lines)
    if kind == "ktensor":
        found = _ktensor(shape, lines, run)
    else:
        offset = scratch.append(each.data for each in _values(lines, prod(shape), run))
        found = DenseArray(scratch, offset, shape, _FLOAT, fortran=kind == "tensor")
    if extra := next(lines, None):
        raise DataError(f"line {extra[0]} follows the last value of a {kind} of the shape {shape}")
    return from_tensors({"v": found}, None)


def _ktensor(shape: Shape, lines: Lines, run: Run) -> ChunkedArray:
    """Read a ktensor as the array that its factors multiply out to, which is computed as it is read."""
    (rank,) = _whole_numbers("ktensor", lines, 1, "the rank")
    if (nbytes := 2 * _FLOAT.itemsize * rank * sum(shape)) > run.spare_bytes:
        raise LimitError(f"its factors take {format_size(nbytes)} while they are read; raise memory_limit")
    if not rank:
        raise DataError("its rank is 0")
    weights, factors = np.concatenate(list(_values(lines, rank, run))), []
    for mode, length in enumerate(shape):
        if next(lines, (0, ""))[1].strip() != "matrix" or _shape("matrix", lines) != (length, rank):
            raise DataError(f"factor {mode} of its ktensor is not a matrix of {length:,} rows and {rank:,} columns")
        factors.append(np.concatenate([np.empty(0), *_values(lines, length * rank, run)]).reshape(length, rank))
    return CpModel(weights, [np.ascontiguousarray(each.T) for each in factors])


def _shape(kind: str, lines: Lines) -> Shape:
    (order,) = _whole_numbers(kind, lines, 1, "the number of modes")
    return _whole_numbers(kind, lines, order, "the length of each mode")


def _whole_numbers(kind: str, lines: Lines, count: int, meaning: str) -> tuple[int, ...]:
    words = next(lines, (0, ""))[1].split()
    if not words or len(words) != count or not all(word.isdecimal() and len(word) < 19 for word in words):
        raise DataError(f"the header of its {kind} lacks a line with {meaning}")
    return tuple(map(int, words))


def _values(lines: Lines, count: int, run: Run) -> Iterator[Values]:
    """Read exactly `count` numbers, which end at the end of a line."""
    left, size = count, batch_rows(8, run)
    while left > 0:
        run.check()
        piece, words = [], list[str]()
        while len(words) < min(size, left) and (line := next(lines, None)):
            piece.append(line)
            words += line[1].split()
        if not words or len(words) > left:
            raise DataError(f"its header promises {count:,} values, and it has {count - left + len(words):,}")
        yield _floats(words, piece)
        left -= len(words)


def _floats(words: Sequence[str], lines: Sequence[tuple[int, str]]) -> Values:
    try:
        return np.array(words, _FLOAT)
    except ValueError:
        if len(lines) > 1:
            return np.concatenate([_floats(line[1].split(), [line]) for line in lines])
        raise DataError(f"line {lines[0][0]} is {shown(lines[0][1].strip())}, which is not a list of numbers") from None
