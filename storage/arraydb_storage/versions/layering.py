"""Storing a small change to a dense chunk as a layer over it, so that a write costs what it changes.

A layer overwrites some cells, or extends the chunk along one dimension. The chunk must have a value for every cell of
its shape, before and after, and no NULL but NaN. It is written whole again when an append completes it, when it has
too many layers, and when a quarter of it has been overwritten. So most chunks have no layers, and none has many.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from math import prod

import numpy as np

from ..grid import Box, Shape, shape_of
from ..schema.block import Block, Vector
from ..schema.row_major import RowMajor
from ..schema.values import Values
from ..segments.index_entry import Chunk, Layer, StoredColumn
from .encoding import ChunkEncoder
from .write_batches import Batch

MOST_LAYERS = 32
_FEWEST_BYTES = 1 << 14
"""A smaller chunk is rewritten, which takes no more room on a disk."""


def takes_layers(chunk: Chunk) -> bool:
    is_plain = not (chunk.cells or any(column.null for column in chunk.columns))
    nbytes = chunk.population * sum(column.values.width for column in chunk.columns)
    return is_plain and len(chunk.layers) < MOST_LAYERS and nbytes >= _FEWEST_BYTES


def may_take_layers(first: Block, layout: RowMajor) -> bool:
    """Whether the first block of a new chunk is a box in its corner, which later writes could extend."""
    nbytes = first.count * sum(np.asarray(each.values).itemsize for each in first.vectors.values())
    in_corner = first.box == tuple(own[:side] for own, side in zip(layout.box, first.shape, strict=False))
    return in_corner and first.present is None and nbytes >= _FEWEST_BYTES


def as_dense(cells: Batch, box: Box) -> Batch:
    """Turn listed cells that fill a box into the whole of a chunk of that shape."""
    vectors = {number: Vector(each.values.reshape(shape_of(box))) for number, each in cells.block.vectors.items()}
    return Batch(Block.dense(box, vectors), 0, cells.block.count - 1)


def few_cells(batches: Iterator[Batch], layout: RowMajor, most: int) -> tuple[Batch | None, Iterator[Batch]]:
    """Return all the cells as one listed batch, if they are at most `most` and none is NULL, and the batches again."""
    held, count = list[Batch](), 0
    for batch in batches:
        count += batch.block.count
        if count > most or any(each.null is not None and each.null.any() for each in batch.block.vectors.values()):
            return None, chain(held, [batch], batches)
        held.append(batch.kept(layout))
    listed = [each.to_listed(layout) for each in held]
    vectors = {
        number: Vector(np.concatenate([_values(each.block, number) for each in listed]))
        for number in listed[0].block.vectors
    }
    return Batch.listed(np.concatenate([each.offsets for each in listed]), vectors), iter(held)


def _values(block: Block, number: int) -> Values:
    return np.broadcast_to(block.vectors[number].values, block.shape)


def with_layer(chunk: Chunk, cells: Batch, layout: RowMajor, sides: Shape, encoder: ChunkEncoder) -> Chunk | None:
    """Return `None`, having written nothing, if the chunk should be rewritten. `sides` are those of a complete one."""
    assert cells.offsets is not None
    positions = RowMajor(tuple(map(range, layout.shape))).positions(cells.offsets)
    box = tuple(range(int(along.min()), int(along.max()) + 1) for along in positions)
    shape, count = tuple(max(span.stop, side) for span, side in zip(box, chunk.shape, strict=True)), len(cells.offsets)
    is_dense, extends = count == prod(shape_of(box)), shape != chunk.shape
    if extends and not (is_dense and _extends(chunk, box, shape) and shape != sides):
        return None
    overwritten = sum(layer.count for layer in chunk.all_layers()) - chunk.population + count
    if not extends and overwritten > chunk.population // 4:
        return None
    listed = None if is_dense else RowMajor(box).offsets(Block((count,), {}, None, positions))
    offsets, columns = encoder.layer(cells.block, listed)
    layer = Layer(
        encoder.segment, tuple(x.start for x in box), shape_of(box), offsets, tuple(x.values for x in columns)
    )
    return chunk._replace(
        population=prod(shape),
        shape=shape,
        columns=_summarised(chunk.columns, columns, extends),
        first_shape=chunk.first_shape or chunk.shape,
        layers=(*chunk.layers, layer),
    )


def _extends(chunk: Chunk, box: Box, shape: Shape) -> bool:
    """Whether the box lies beyond the chunk's cells, and together they fill `shape`."""
    is_beyond = any(span.start >= side for span, side in zip(box, chunk.shape, strict=True))
    return is_beyond and chunk.population + prod(shape_of(box)) == prod(shape)


def _summarised(old: Sequence[StoredColumn], new: Sequence[StoredColumn], extends: bool) -> tuple[StoredColumn, ...]:
    """The bounds still enclose the values. The sum of squares is no longer known once a value is overwritten."""
    return tuple(
        a._replace(
            low=min((each.low for each in (a, b) if each.low is not None), default=None),
            high=max((each.high for each in (a, b) if each.high is not None), default=None),
            sum_of_squares=_sum(a.sum_of_squares, b.sum_of_squares) if extends else None,
        )
        for a, b in zip(old, new, strict=True)
    )


def _sum(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other
