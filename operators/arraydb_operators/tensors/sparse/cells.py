"""Converting between the cells of a `DEFAULT 0` array and a sparse tensor."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import DTYPES, Type

from ...kernels.cell_numbers import ravel, unravel
from ...relational.cell_array import CellArray, Wanted
from ...relational.cells.dense import tiles
from ...relational.cells.materialise import from_rows
from ...relational.tables.table import Table, batch_rows
from ...runtime.run import Run
from .batches import Batch
from .nonzeros import Nonzeros, zeros
from .tensor import SparseTensor


@contextmanager
def nonzeros(
    source: AbstractContextManager[CellArray], shape: Shape, dtype: np.dtype[Any], run: Run, *, zeros_too: bool = False
) -> Iterator[SparseTensor]:
    """The first attribute as a sparse tensor, with NULL as NaN. The source is closed before the tensor is yielded."""
    with zeros(shape, dtype, run) as tensor:
        with source as array:
            add_nonzeros(array, tensor, run, zeros_too=zeros_too)
        yield SparseTensor(tensor)


def add_nonzeros(array: CellArray, tensor: Nonzeros, run: Run, *, zeros_too: bool = False) -> None:
    found = partial(nonzeros_in, shape=tensor.shape, zeros_too=zeros_too)
    array.scan(run, [0], found, lambda batch: tensor.add(batch, run), stage="Reading")


def nonzeros_in(block: Block, shape: Shape, *, zeros_too: bool = False) -> Batch:
    values, null = block.vectors[0]
    values = np.asarray(values if null is None else np.where(null, np.nan, values), np.float64)
    block, keep = replace(block, vectors={0: Vector(values)}), (values != 0) | zeros_too
    if block.box is None:
        block = block.pick(np.broadcast_to(keep, block.shape))
    else:
        block = replace(block, present=keep if block.present is None else keep & block.present).to_listed()
    return ravel(block.listed, shape), block.vectors[0].values


class _NonzeroRows(Table):
    def __init__(self, batches: Callable[[], Iterator[Batch]], shape: Shape, type: Type) -> None:
        self._batches, self._shape, self.types = batches, shape, (*["int64"] * len(shape), type)

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        for numbers, values in self._batches():
            columns = [*unravel(numbers, self._shape), values.astype(DTYPES[self.types[-1]], copy=False)]
            rows = Block(numbers.shape, {number: Vector(columns[number]) for number in wanted})
            yield from tiles(rows, batch_rows(len(columns), run)) if len(numbers) else ()


def as_cells(like: CellArray, batches: Callable[[], Iterator[Batch]], run: Run) -> AbstractContextManager[CellArray]:
    return from_rows(like, _NonzeroRows(batches, like.shape, like.types[0]), str, run)
