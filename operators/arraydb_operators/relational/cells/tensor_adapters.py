"""Adapters between the two interfaces of an array: `ChunkedArray` for dense numbers, and `CellArray` for cells."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Block, Box, Grid, Page, Vector
from arraydb_storage.grid import shape_of, slices
from arraydb_storage.schema.types import DTYPES, Type
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes
from ...expressions.python_values import beside_nan
from ...runtime import scratch
from ...runtime.run import Run
from ..cell_array import CellArray, Visit, Wanted
from .dense import index_in


class Cells(CellArray):
    """Dense arrays of one shape, seen as the attributes of an array in which no cell is empty."""

    full = True

    def __init__(self, *tensors: ChunkedArray) -> None:
        self.tensors, self.shape = tensors, tensors[0].shape
        self.types, self.nullable = tuple(each.dtype.name for each in tensors), (False,) * len(tensors)
        self.population = self.cells

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        cells = prod(shape_of(box))
        for part in [box] if 0 < cells * len(wanted) <= run.chunk_cells else self.boxes(box, run):
            with ExitStack() as held:
                lent = {number: held.enter_context(self.tensors[number].lend(part, run)) for number in wanted}
                visit(Block.dense(part, {number: Vector(np.asarray(values)) for number, values in lent.items()}))

    def grid(self, run: Run) -> Grid:
        return self.tensors[0].grid(run).refine(max(1, run.chunk_cells // len(self.tensors)))

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return (page for number in wanted for page in self.tensors[number].pages(box, run))

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        cells = prod(self.grid(run).largest)
        return max(super().task_bytes(wanted, run), *(each.footprint(cells, run) for each in self.tensors))


def tensor_type(array: CellArray, default: float | None, attribute: int = 0) -> Type:
    """An attribute's own type, unless that must be widened to float64 to hold NULL."""
    type = array.types[attribute]
    holds_null = array.nullable[attribute] or (default is None and not array.full)
    return "float64" if holds_null and DTYPES[type].kind != "f" else type


class AttributeArray(ChunkedArray):
    """One numeric attribute. Empty cells read as `default`, and NULL as NaN."""

    def __init__(self, array: CellArray, default: float | None, attribute: int = 0) -> None:
        self._array, self._default, self._attribute = array, default, attribute
        self.shape, self.dtype = array.shape, DTYPES[tensor_type(array, default, attribute)]

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        self._fill(out := scratch.empty(shape_of(box), self.dtype), box, run)
        return nullcontext(out)

    def copy_to(self, out: Values, run: Run, stage: str | None = None) -> None:
        if not isinstance(out, np.ndarray) or out.dtype != self.dtype:
            return super().copy_to(out, run, stage)

        def fill(box: Box) -> None:
            index: Any = (*slices(box), ...)
            self._fill(out[index], box, run)

        return self.for_each_box(run, fill, stage=stage)

    def _fill(self, out: Values, box: Box, run: Run) -> None:
        blank = np.nan if self._default is None else self._default
        if not self._array.full:
            out[...] = blank

        def place(block: Block) -> None:
            values, null = block.vectors[self._attribute]
            if values.dtype.itemsize == 8 and values.dtype != self.dtype:  # Only these may not fit a float64.
                values = values if null is None else np.where(null, 0, values)
                values = values if block.present is None else np.where(block.present, values, 0)
                values = beside_nan(values)
            values = values if null is None else np.where(null, np.nan, values)
            out[index_in(box, block)] = values if block.present is None else np.where(block.present, values, blank)

        if out.size:
            self._array.read(box, [self._attribute], run, place)

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        if self._array.sparse:
            return super().grid(run)
        return self._array.grid(run).refine(max(1, run.chunk_cells // 2))

    def footprint(self, cells: int, run: Run) -> int:
        return cells * self.dtype.itemsize + self._array.task_bytes([self._attribute], run)

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._array.pages(box, [self._attribute], run)
