"""Checking and converting the blocks that are written to a chunk, and cutting them into batches of bounded size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from ..errors import DataError, LimitError, PositionError, QueryError
from ..grid import Grid, slices, within
from ..schema.block import Block, Vector
from ..schema.definition import MAX_CHUNK_CELLS, Attribute
from ..schema.row_major import RowMajor
from ..schema.values import Values, cast_exactly


class Batch(NamedTuple):
    """A block, and the offsets in its chunk of its first and last cells. It is valid until the next is pulled."""

    block: Block
    first: int
    last: int
    offsets: Values | None = None
    """The offset of every cell of a listed block, which then needs no positions."""

    @classmethod
    def listed(cls, offsets: Values, vectors: dict[int, Vector]) -> "Batch":
        return cls(Block(offsets.shape, vectors), int(offsets[0]), int(offsets[-1]), offsets)

    @property
    def is_run(self) -> bool:
        """Whether it has a value for every offset from the first to the last."""
        return prod(self.block.shape) == self.last - self.first + 1

    def pick(self, rows: slice | Values) -> "Batch | None":
        """Some cells of a listed batch, if there are any."""
        assert self.offsets is not None
        if not (offsets := self.offsets[rows]).size:
            return None
        return Batch.listed(offsets, {n: each.pick(self.block.shape, rows) for n, each in self.block.vectors.items()})

    def to_listed(self, layout: RowMajor) -> "Batch":
        if self.offsets is not None:
            return self
        return Batch.listed(layout.offsets(self.block), dict(self.block.to_listed(positions=False).vectors))

    def kept(self, layout: RowMajor) -> "Batch":
        """A copy that stays valid, and takes room only for the cells that exist."""
        if self.block.present is not None:
            return self.to_listed(layout)
        vectors = {
            number: Vector(np.array(values, order="C"), None if null is None else np.array(null))
            for number, (values, null) in self.block.vectors.items()
        }
        return self._replace(block=replace(self.block, vectors=vectors))


def check_population(cells: int) -> None:
    if cells > MAX_CHUNK_CELLS:
        raise LimitError(f"a chunk can hold {MAX_CHUNK_CELLS:,} cells that are not empty; choose smaller chunks")


def batches(blocks: Iterable[Block], layout: RowMajor, attributes: Sequence[Attribute], cells: int) -> Iterator[Batch]:
    """Batches of at most `cells` cells, none empty. Without attributes a dense block costs nothing, and stays whole."""
    previous = -1
    for block in blocks:
        if not (count := block.count):
            continue
        _check(block, layout, attributes)
        if attributes:
            check_population(count)
        for piece in _cut(block, cells) if attributes or block.box is None else [block]:
            if piece is not block and not piece.count:
                continue
            vectors = {n: _convert(piece.vectors[n], field, piece.present) for n, field in enumerate(attributes)}
            _check_not_null(vectors, attributes, piece.present)
            if piece.box is None:
                batch = Batch.listed(layout.offsets(piece), vectors)
            else:
                batch = Batch(Block.dense(piece.box, vectors, piece.present), *layout.ends(piece.box))
            if batch.first <= previous or (batch.offsets is not None and (np.diff(batch.offsets) <= 0).any()):
                raise QueryError("the cells of a chunk must be written in row-major order, each once")
            previous = batch.last
            yield batch


def _check(block: Block, layout: RowMajor, attributes: Sequence[Attribute]) -> None:
    if missing := [field.name for number, field in enumerate(attributes) if number not in block.vectors]:
        raise QueryError(f"a write needs every attribute, but has no values for '{missing[0]}'")
    if block.box is None:
        ends = [(along.min(), along.max()) for along in block.listed]
    else:
        ends = [(span[0], span[-1]) for span in block.box]
    if len(ends) != len(layout.box) or not all(
        span.start <= low <= high < span.stop for (low, high), span in zip(ends, layout.box, strict=True)
    ):
        raise PositionError(f"a block does not lie within its chunk, {layout.box}")


def _check_not_null(vectors: dict[int, Vector], attributes: Sequence[Attribute], present: Values | None) -> None:
    for number, field in enumerate(attributes):
        null = vectors[number].nulls() if field.not_null else None
        if null is not None and (null if present is None else null & present).any():
            raise DataError(
                f"'{field.name}' is NOT NULL, but a cell was given NULL or NaN; give a value or omit the cell"
            )


def _cut(block: Block, cells: int) -> Iterator[Block]:
    if prod(block.shape) <= cells:
        yield block
    elif block.box is None:
        yield from (block.pick(slice(at, at + cells)) for at in range(0, block.shape[0], cells))
    else:
        for index in map(slices, Grid.single(block.shape).refine(cells).boxes()):
            vectors = {number: vector.pick(block.shape, index) for number, vector in block.vectors.items()}
            present = None if block.present is None else np.broadcast_to(block.present, block.shape)[index]
            yield Block.dense(within(block.box, index), vectors, present)


def _convert(vector: Vector, field: Attribute, present: Values | None) -> Vector:
    values, null, dtype = np.asarray(vector.values), vector.null, field.dtype
    if values.dtype != dtype:
        if values.dtype.kind == "f" and dtype.kind != "f" and (nan := np.isnan(values)).any():
            null = nan if null is None else nan | null
        ignored = null if present is None else ~present if null is None else null | ~present
        if ignored is not None and values.dtype.kind in "biuf":
            values = np.where(ignored, values.dtype.type(0), values)
        values = cast_exactly(values, dtype)
    if null is not None and dtype.kind == "f":
        return Vector(np.where(null, dtype.type(np.nan), values))
    return Vector(values, null)
