"""The plan for TTM and TTV."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from arraydb_operators.arrays.chunked import ChunkedArray, Modes, float_type, other_modes
from arraydb_operators.arrays.slicing import Sliced
from arraydb_operators.relational.cells.cell_array import CellArray, Outline
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dense.ttm import lazy_chain
from arraydb_operators.tensors.sparse.chain import SparseChain
from arraydb_operators.tensors.tensor import Step
from arraydb_operators.tensors.ttm_order import chain_cost, chain_order
from arraydb_storage import DataError, Dimension, Labels, Schema
from arraydb_storage.schema.values import Values

from ...schemas import derived_schema, plan_schema
from .distribution import Work, pass_seconds
from .plans import Plan
from .sparsity import check_fillable, open_sparse, sparse_pass_nanoseconds, ways


@dataclass(frozen=True)
class Operand:
    """A matrix, or a vector, which drops its mode."""

    plan: Plan
    transposed: bool = False

    @property
    def drops(self) -> bool:
        return len(self.plan.shape) == 1

    @property
    def shape(self) -> tuple[int, ...]:
        """As J x I."""
        return (1, *self.plan.shape) if self.drops else self.plan.shape[:: -1 if self.transposed else 1]

    @property
    def labels(self) -> tuple[Labels, ...]:
        """Of a matrix's J rows."""
        return self.plan.schema.dimensions[self.transposed].labels

    @contextmanager
    def matrix(self, run: Run, dtype: np.dtype[Any]) -> Iterator[Values]:
        with self.plan.values(run, "a matrix") as values:
            yield (values.T if self.transposed else values.reshape(self.shape)).astype(dtype, copy=False)


class Multiply(Plan):
    """A chain of TTMs and TTVs on different modes, in its cheapest order.

    A rewrite passes the `schema` of the plan that it replaces, so that the type and the empty cells stay the same.
    """

    def __init__(self, source: Plan, operands: dict[int, Operand], name: str, schema: Schema | None = None) -> None:
        self.source, self.operands, self.name = source, operands, name
        self.inputs = [source, *(operand.plan for operand in operands.values())]
        self._rows = {mode: operand.shape[0] for mode, operand in operands.items()}
        self._order = chain_order(source.shape, self._rows)
        self.kept = other_modes(len(source.shape), [mode for mode, operand in operands.items() if operand.drops])
        """The source's modes that the result still has."""
        population, width = source.outline.population, prod(self._rows.values())
        sparse = sparse_pass_nanoseconds(population, len(operands), width)
        self._ways = ways(source, self._rows[self._order[0]], 1, sparse) if width else None
        self._is_sparse = bool(self._ways and self._ways.is_sparse)
        fibres = prod(side for mode, side in enumerate(source.shape) if mode not in operands)
        if schema is None:
            dtype = float_type(source.dtype, *(operand.plan.dtype for operand in operands.values()))
            schema = self.schema_in(dtype)
            if self._ways and Outline((fibres,), [], [], population, False).sparse:
                schema = plan_schema(schema.dimensions, [replace(schema.attributes[0], default=0)], population * width)
        self.schema = schema
        self._listed = schema.attributes[0].default == 0 and bool(schema.shape) and bool(schema.cells)
        """Whether the result's zeros are empty cells."""
        if self._listed:
            self.outline = Outline(
                self.shape, [schema.attributes[0].type], [False], min(fibres, population) * width, False
            )

    def schema_in(self, dtype: DTypeLike) -> Schema:
        """Of a result without empty cells. A multiplied mode has the labels of its matrix's rows."""
        dimensions = [
            Dimension(each.name, self._rows[mode], labels=self.operands[mode].labels) if mode in self.operands else each
            for mode, each in enumerate(self.source.schema.dimensions)
            if mode in self.kept
        ]
        return derived_schema(dimensions, dtype, self.source.attribute.name)

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with ExitStack() as held:
            if self._listed:
                yield held.enter_context(super().open(run))
            elif self._is_sparse:
                chain = held.enter_context(self._sparse_chain(run))
                yield without_modes(held.enter_context(chain.dense(run, dtype=self.dtype)), self.kept)
            else:
                check_fillable(self.source)
                steps = held.enter_context(self._steps(run))
                source = held.enter_context(self.source.open(run))
                if self.goes_to_cluster(run):
                    from arraydb_operators.cluster.tensor import chain_on_workers

                    yield without_modes(held.enter_context(chain_on_workers(source, steps, run)), self.kept)
                else:
                    yield without_modes(lazy_chain(source, steps), self.kept)

    def work(self, run: Run) -> Work | None:
        if self._listed or self._is_sparse or not (self.schema.cells and self.source.schema.cells):
            return None
        return one_pass(self.source, self._rows[self._order[0]], self.schema.cells * self.dtype.itemsize)

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        if not self._listed:
            with super().cells(run) as array:
                yield array
            return
        from arraydb_operators.tensors.sparse.cells import as_cells

        with ExitStack() as held:
            with self._sparse_chain(run) as chain:
                if not chain.is_finite:
                    raise DataError(
                        f"{self.name}: a matrix or vector holds a NULL or infinite value, which would fill the sparse "
                        "result with NULLs; replace it, as with coalesce(v, 0)"
                    )
                array = held.enter_context(as_cells(self.outline, partial(chain.nonzeros, run), run))
            yield array

    @contextmanager
    def _steps(self, run: Run) -> Iterator[list[Step]]:
        with ExitStack() as held:
            yield [(mode, held.enter_context(self.operands[mode].matrix(run, self.dtype))) for mode in self._order]

    @contextmanager
    def _sparse_chain(self, run: Run) -> Iterator[SparseChain]:
        with (
            self._steps(run) as steps,
            open_sparse(self.source, run) as tensor,
            run.reservation.hold(8 * sum(matrix.size for _, matrix in steps), "the matrices"),
        ):
            yield SparseChain(tensor.array, steps)

    @property
    def signature(self) -> str:
        return repr([(mode, operand.transposed) for mode, operand in self.operands.items()])

    def explain(self) -> list[str]:
        dims, shape = self.source.schema.dims, self.source.shape
        if self._listed or self._is_sparse:
            way = self._ways.explain() if self._ways and self._is_sparse else "way: sparse"
            result = ["the result is sparse, with DEFAULT 0"] if self._listed else []
            return [f"Multiply {', '.join(dims[mode] for mode in self._order)}", way, *result]
        best, written = (chain_cost(shape, self._rows, order) for order in (self._order, list(self.operands)))
        return [
            f"Multiply {', then '.join(dims[mode] for mode in self._order)}",
            *([self._ways.explain()] if self._ways else []),
            f"operations: {best:,} (in the order written: {written:,})",
        ]


def one_pass(source: Plan, rows: int, result_bytes: int) -> Work:
    cells = source.schema.cells
    return Work(source.shape, cells * source.dtype.itemsize, pass_seconds(cells, rows), result_bytes=result_bytes)


def without_modes(array: ChunkedArray, kept: Modes) -> ChunkedArray:
    """Drop the other modes, which have length 1."""
    selection = tuple(range(side) if mode in kept else 0 for mode, side in enumerate(array.shape))
    return array if len(kept) == array.order else Sliced(array, selection)
