"""Padding sparse arrays of different lengths. Their empty cells mean a default, so each NULL needs a row."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from arraydb_operators.arrays.chunked import replaced
from arraydb_operators.relational.cell_array import Wanted
from arraydb_operators.relational.cells.dense import pieces
from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, Box, DataError, Schema, Vector
from arraydb_storage.grid import Shape, shape_of
from arraydb_storage.schema.types import DTYPES

from ..contents import LongForm
from .padding import nulls


def shapes_with_defaults(files: Mapping[str, LongForm]) -> dict[str, Shape]:
    """The shapes of the arrays whose empty cells are not NULL."""
    schemas = {path: each.schema for path, each in files.items() if each.schema}
    return {path: each.shape for path, each in schemas.items() if any(x.default is not None for x in each.attributes)}


def check_same_shapes(files: Mapping[str, LongForm]) -> None:
    shapes = shapes_with_defaults(files)
    for path, shape in shapes.items():
        first, expected = next(iter(shapes.items()))
        if shape != expected and len(shape) == len(expected):
            raise DataError(
                f"'{path}' has the shape {shape}, but '{first}' has {expected}; "
                "to pad the shorter arrays with NULLs, give pad true"
            )


def padded_rows(files: Mapping[str, LongForm]) -> dict[str, LongForm]:
    shapes = shapes_with_defaults(files)
    if len(set(map(len, shapes.values()))) != 1:
        return dict(files)
    longest = tuple(map(max, zip(*shapes.values(), strict=True)))
    return {path: _padded(path, each, longest) if path in shapes else each for path, each in files.items()}


def _padded(path: str, file: LongForm, shape: Shape) -> LongForm:
    assert file.schema
    if file.schema.shape == shape:
        return file
    if any(each.labels and each.length < length for each, length in zip(file.schema.dimensions, shape, strict=True)):
        raise DataError(f"'{path}' is sparse and has labels, so it cannot be padded; import it alone, and join it")
    return replace(file, table=_WithNullRows(file, file.schema, shape))


class _WithNullRows(Table):
    def __init__(self, file: LongForm, schema: Schema, shape: Shape) -> None:
        self._file, self._schema, self.types = file, schema, file.table.types
        self._margins: list[Box] = []
        inside = tuple(map(range, shape))
        for mode, length in enumerate(schema.shape):
            self._margins.append(replaced(inside, mode, range(length, shape[mode])))
            inside = replaced(inside, mode, range(length))

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        yield from self._file.table.batches(wanted, run)
        for margin in filter(all, self._margins):
            for box in pieces(margin, run.block_cells // (4 * len(self.types))):
                yield Block((prod(shape_of(box)),), {number: self._column(number, box) for number in wanted})

    def _column(self, number: int, box: Box) -> Vector:
        name, dtype, sides = self._file.names[number], DTYPES[self.types[number]], shape_of(box)
        if name not in self._schema.dims:
            return nulls((prod(sides),), dtype)
        dimension = self._schema.dimensions[mode := self._schema.dims.index(name)]
        positions = np.tile(np.repeat(box[mode], prod(sides[mode + 1 :])), prod(sides[:mode]))
        own = dimension.own_labels
        return Vector((own.values[positions] if own else dimension.start + positions).astype(dtype))
