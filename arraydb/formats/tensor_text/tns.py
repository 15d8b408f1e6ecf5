"""FROSTT's .tns files, with a line of coordinates and a value for each non-zero, and the files that pyttb exports."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from arraydb_operators.relational.tables.table import batch_rows
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError
from arraydb_storage.schema.values import Values

from ...options import shown
from ..contents import Gridded, LongForm
from ..csv.spellings.numbers import any_contains
from ..csv.writing import joined_lines, spelled
from ..files.atomic_write import replacing_text
from ..files.source import Source
from ..options import ReadOptions, WriteOptions
from ..schema_json import KEY, Description, described
from ..sparse_entries import SpilledEntries, check_sparse, scan_non_zeros
from .pyttb import DENSE_KINDS, read_dense, sptensor_header

_OWN = f"# {KEY} "
_COMMENT = re.compile("[#%]")


class _Lines:
    """The lines that are neither blank nor comments, with their numbers."""

    def __init__(self, file: TextIO) -> None:
        self.own: Description | None = None
        self.content = self._read(file)

    def _read(self, file: TextIO) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(file, 1):
            if "#" in line or "%" in line:
                if line.startswith(_OWN):
                    self.own = described(line[len(_OWN) :])
                line = _COMMENT.split(line, maxsplit=1)[0]
            if line and not line.isspace():
                yield number, line


def read(source: Source, options: ReadOptions, run: Run) -> Gridded | LongForm:
    with source.text(options.encoding) as file:
        lines = _Lines(file)
        head, shape, count = list(islice(lines.content, 1)), None, None
        if head and head[0][1].strip().isalpha():
            if (kind := head.pop()[1].strip()) in DENSE_KINDS:
                return read_dense(kind, lines.content, source.scratch, run)
            shape, count = sptensor_header(kind, lines.content)
        own = lines.own
        shape = own.schema.shape if own and shape is None else shape
        if shape is None and not head:
            raise DataError("it has no entries")
        order = len(head[0][1].split()) - 1 if shape is None else len(shape)
        if order < 1:
            raise DataError(f"line {head[0][0]} is {shown(head[0][1].strip())}, not coordinates and a value")
        type = own.schema.attributes[0].type if own else "float64"
        dtype = np.dtype([("at", np.int64, (order,)), ("value", np.uint8 if type == "bool" else type)])
        gathered, content = SpilledEntries(order, source.scratch), chain(head, lines.content)
        while piece := list(islice(content, batch_rows(4 * (order + 1), run))):
            rows = _parse(piece, dtype)
            gathered.add(list(rows["at"].T), rows["value"])
    if count not in (None, gathered.count):
        raise DataError(f"its header promises {count:,} entries, and it has {gathered.count:,}")
    base = int(gathered.lowest > 0) if options.base is None else options.base
    return gathered.long_form(shape, base, own.names[0] if own else "v", type, own)


def _parse(lines: Sequence[tuple[int, str]], dtype: np.dtype[Any]) -> Values:
    try:
        return _load([line for _, line in lines], dtype)
    except (ValueError, OverflowError):
        if len(lines) > 1:  # Halving finds the line at fault.
            return np.concatenate([_parse(lines[: len(lines) // 2], dtype), _parse(lines[len(lines) // 2 :], dtype)])
        (number, line), order = lines[0], dtype["at"].shape[0]
        raise DataError(f"line {number} is {shown(line.strip())}, not {order} whole numbers and a value") from None


def _load(lines: Sequence[str], dtype: np.dtype[Any]) -> Values:
    """Older versions of NumPy cut the fraction off a number that they read as an integer, so that is checked here."""
    not_whole = r"[^-+\d\s]|\d{21}" if dtype["value"].kind != "f" else r"([^-+\d\s]|\d{20})\S*[ \t]+\S"
    if any_contains(pa.array(["\n".join(lines)]), not_whole):
        raise ValueError("not a whole number")
    return np.loadtxt(lines, dtype, comments=None, ndmin=1)


def write(path: str, gridded: Gridded, options: WriteOptions, run: Run) -> None:
    check_sparse(gridded, ".tns")
    name, shape = gridded.schema.attributes[0].name, gridded.schema.shape

    def put(positions: Sequence[Values], values: Values) -> None:
        if values.dtype.kind == "f" and np.isnan(values).any():
            raise DataError(f"'{name}' has NULLs, which .tns cannot hold; use .parquet, or coalesce them")
        values = values.astype(np.uint8) if values.dtype == bool else values
        file.write(joined_lines([spelled(each) for each in (*(at + 1 for at in positions), values)], " "))

    with replacing_text(path) as file:
        promised = scan_non_zeros(gridded, lambda *entries: None, run) if options.header else None
        if options.header:
            file.write(f"sptensor\n{len(shape)}\n{' '.join(map(str, shape))}\n{promised}\n".encode())
        elif options.header is None:
            file.write(f"{_OWN}{Description(gridded.schema, gridded.metadata).to_json()}\n".encode())
        count = scan_non_zeros(gridded, put, run)
        if promised not in (None, count):
            raise DataError(f"the values of '{name}' changed between two reads; store them first")
