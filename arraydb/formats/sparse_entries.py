"""Reading and writing a sparse array as a list of its non-zeros, as .tns files, .mat files and SciPy store it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.relational.cell_array import Wanted
from arraydb_operators.relational.tables.table import Table, batch_rows
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, DataError, Schema, Vector
from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import DTYPES, Type
from arraydb_storage.schema.values import Values, cast_exactly

from ..labels.matching import has_null_labels
from .contents import Gridded, LongForm
from .dense_export import check_numbers, null_refusal, only_attribute
from .files.row_major import spilled
from .files.source import Scratch
from .schema_json import Description, automatic_schema, named_schema, unnamed

Piece = Sequence[ChunkedArray]
"""Vectors of one length: the positions in each mode, then the values."""


class SpilledEntries:
    """Collects non-zeros in a temporary file while they are read, since the shape is known only after the last one."""

    def __init__(self, order: int, scratch: Scratch) -> None:
        self.order, self._scratch, self.count = order, scratch, 0
        self.pieces: list[Piece] = []
        self.lowest, self.highest = 1, [0] * order

    def add(self, positions: Sequence[Values], values: Values) -> None:
        if len(positions) != self.order or any(len(each) != len(values) for each in positions):
            raise DataError("its coordinates and its values differ in number")
        if len(values):
            positions = [cast_exactly(each, np.dtype(np.int64)) for each in positions]
            self.lowest = min(self.lowest, *(int(each.min()) for each in positions))
            self.highest = [max(most, int(each.max())) for most, each in zip(self.highest, positions, strict=True)]
            self.pieces.append([spilled(each, self._scratch) for each in (*positions, values)])
            self.count += len(values)

    def long_form(self, shape: Shape | None, base: int, name: str, type: Type, own: Description | None) -> LongForm:
        shape = tuple(most + 1 - base for most in self.highest) if shape is None else shape
        if self.lowest < base:
            raise DataError(f"it has the coordinate {self.lowest}, but coordinates start at {base}")
        for mode, (most, length) in enumerate(zip(self.highest, shape, strict=True)):
            if self.count and most - base >= length:
                raise DataError(f"it has the coordinate {most} in mode {mode}, whose length is {length}")
        return sparse_array(self.pieces, shape, base, name, type, own)


def sparse_array(
    pieces: Sequence[Piece], shape: Shape, base: int, name: str, type: Type, own: Description | None = None
) -> LongForm:
    own = own if own and own.schema.shape == shape else None
    schema = named_schema(own.schema.dimensions if own else unnamed(shape), [name], [type], own)
    schema = automatic_schema(schema.dimensions, [replace(schema.attributes[0], default=0)])
    names = (*schema.dims, schema.attributes[0].name)
    return LongForm(names, _Entries(schema, pieces, base), schema, own.metadata if own else {})


class _Entries(Table):
    def __init__(self, schema: Schema, pieces: Sequence[Piece], base: int) -> None:
        self._dimensions, self._pieces, self._base = schema.dimensions, pieces, base
        labels = (each.own_labels for each in schema.dimensions)
        self.types = (*(each.type if each else "int64" for each in labels), schema.attributes[0].type)

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        size = batch_rows(len(wanted), run)
        for piece in self._pieces:
            for start in range(0, piece[0].cells, size):
                span = range(start, min(start + size, piece[0].cells))
                yield Block((len(span),), {n: Vector(self._column(piece[n], n, span, run)) for n in wanted})

    def _column(self, vector: ChunkedArray, number: int, span: range, run: Run) -> Values:
        with vector.lend((span,), run) as values:
            if number == len(self._dimensions):
                return values.astype(DTYPES[self.types[number]])
            dimension, positions = self._dimensions[number], values.astype(np.int64) - self._base
            return labels.values[positions] if (labels := dimension.own_labels) else positions + dimension.start


def check_sparse(gridded: Gridded, holder: str) -> None:
    """Refuse an array that a list of non-zeros cannot represent, as far as that is known without reading it."""
    check_numbers(gridded)
    attribute, array = only_attribute(gridded, holder), gridded.array
    if has_null_labels(gridded.schema):
        raise DataError(f"{holder} cannot hold labels that are NULL; use .nc, or drop the labels")
    if not array.order:
        raise DataError(f"{holder} needs at least one dimension")
    if attribute.default != 0 and array.population < array.cells:
        raise _default_refusal(gridded)


def _default_refusal(gridded: Gridded) -> DataError:
    default = gridded.schema.attributes[0].default
    return DataError(
        f"the array's empty cells are {'NULL' if default is None else default}, and this format would make them 0; "
        "use .parquet, or give the array DEFAULT 0"
    )


def scan_non_zeros(gridded: Gridded, consume: Callable[[Sequence[Values], Values], object], run: Run) -> int:
    """Pass the non-zeros' positions and values to `consume` in order, and return their number.

    A float's NULL is passed as NaN.
    """
    attribute, present, count = gridded.schema.attributes[0], 0, 0

    def pick(block: Block) -> tuple[int, Block]:
        values, null = block.vectors[0]
        here = np.asarray(True) if block.present is None else block.present
        if null is not None and (null & here).any():
            raise null_refusal(attribute)
        keep = np.broadcast_to((values != 0) & here, block.shape)
        return block.count, block.pick(keep) if block.box is None else replace(block, present=keep).to_listed()

    def hand_over(result: tuple[int, Block]) -> None:
        nonlocal present, count
        present, count = present + result[0], count + result[1].count
        for part in steps(result[1].count, batch_rows(4 * (gridded.array.order + 1), run)):
            consume([each[part] for each in result[1].listed], result[1].vectors[0].values[part])

    gridded.array.scan(run, [0], pick, hand_over, stage="Writing")
    if attribute.default != 0 and present < gridded.array.cells:
        raise _default_refusal(gridded)
    return count


def steps(count: int, size: int) -> Iterable[slice]:
    return (slice(start, start + size) for start in range(0, count, size))
