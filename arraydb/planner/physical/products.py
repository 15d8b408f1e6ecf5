"""The physical plans of tensor products and linear algebra: in what order, dense or sparse, and on which machine."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray, Modes
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.arrays.materialise import materialise
from arraydb_operators.arrays.slicing import Sliced
from arraydb_operators.cluster.tensor import sharded
from arraydb_operators.expressions.casts import cast
from arraydb_operators.expressions.functions import call
from arraydb_operators.expressions.nodes import Constant
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.filter_and_project import Computed
from arraydb_operators.relational.cells.rows import attributes_of
from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dense.full_svd import singular_factor
from arraydb_operators.tensors.dense.khatri_rao import KhatriRao
from arraydb_operators.tensors.dense.matrix_product import MatrixProduct, SparseProduct
from arraydb_operators.tensors.dense.tensor import DenseTensor
from arraydb_operators.tensors.dense.ttm import lazy_chain
from arraydb_operators.tensors.sparse.cells import as_cells
from arraydb_operators.tensors.sparse.ttm import SparseChain
from arraydb_operators.tensors.tensor import Tensor
from arraydb_operators.tensors.ttm_order import chain_cost, chain_order
from arraydb_storage import DataError
from arraydb_storage.schema.values import Values

from ..logical.plans import Plan
from ..logical.products import (
    BlockProduct,
    KhatriRaoProduct,
    Mttkrp,
    Multiply,
    Operand,
    ReorderedOperand,
    SingularFactor,
    WeightedSum,
    is_mostly_zero,
)
from .cluster_choice import Work, pass_seconds
from .plans import PhysicalArray, physical, runs
from .sparsity import check_fillable, open_sparse, sparse_pass_nanoseconds, ways


@contextmanager
def open_matrix(operand: Operand, run: Run, dtype: np.dtype[Any]) -> Iterator[Values]:
    """Give an operand in memory, as a J x I matrix."""
    with physical(operand.plan).values(run, "a matrix") as values:
        yield (values.T if operand.transposed else values.reshape(operand.shape)).astype(dtype, copy=False)


def without_modes(array: ChunkedArray, kept: Modes) -> ChunkedArray:
    """Drop the other modes, which have length 1."""
    selection = tuple(range(side) if mode in kept else 0 for mode, side in enumerate(array.shape))
    return array if len(kept) == array.order else Sliced(array, selection)


def _one_pass(source: Plan, rows: int, result_bytes: int) -> Work:
    cells = source.schema.cells
    return Work(source.shape, cells * source.dtype.itemsize, pass_seconds(cells, rows), result_bytes=result_bytes)


@runs(Multiply)
class MultiplyPlan(PhysicalArray[Multiply]):
    """Multiplies the modes in the cheapest order, on every cell or on the non-zeros alone."""

    def __init__(self, node: Multiply) -> None:
        self.node, source, rows = node, node.source, node.rows
        self._order, width = chain_order(source.shape, rows), prod(rows.values())
        sparse = sparse_pass_nanoseconds(source.outline.population, len(rows), width)
        self._ways = ways(source, rows[self._order[0]], 1, sparse) if width else None
        self._is_sparse = node.has_sparse_result or bool(self._ways and self._ways.is_sparse)

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        node = self.node
        with ExitStack() as held:
            if node.has_sparse_result:
                yield held.enter_context(super().open(run))
            elif self._is_sparse:
                chain = held.enter_context(self._sparse_chain(run))
                yield without_modes(held.enter_context(chain.dense(run, dtype=node.dtype)), node.kept)
            else:
                check_fillable(node.source)
                steps = held.enter_context(self._steps(run))
                source = held.enter_context(physical(node.source).open(run))
                if self.goes_to_cluster(run):
                    from arraydb_operators.cluster.tensor import chain_on_workers  # It needs the cluster extra.

                    yield without_modes(held.enter_context(chain_on_workers(source, steps, run)), node.kept)
                else:
                    yield without_modes(lazy_chain(source, steps), node.kept)

    def work(self, run: Run) -> Work | None:
        node = self.node
        if self._is_sparse or not (node.schema.cells and node.source.schema.cells):
            return None
        return _one_pass(node.source, node.rows[self._order[0]], node.schema.cells * node.dtype.itemsize)

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        if not self.node.has_sparse_result:
            with super().cells(run) as array:
                yield array
            return
        with ExitStack() as held:
            with self._sparse_chain(run) as chain:
                if not chain.is_finite:
                    raise DataError(
                        f"{self.node.name}: a matrix or vector holds a NULL or infinite value, which would fill the "
                        "sparse result with NULLs; replace it, as with coalesce(v, 0)"
                    )
                array = held.enter_context(as_cells(self.node.outline, partial(chain.nonzeros, run), run))
            yield array

    @contextmanager
    def _steps(self, run: Run) -> Iterator[list[tuple[int, Values]]]:
        operands, dtype = self.node.operands, self.node.dtype
        with ExitStack() as held:
            yield [(mode, held.enter_context(open_matrix(operands[mode], run, dtype))) for mode in self._order]

    @contextmanager
    def _sparse_chain(self, run: Run) -> Iterator[SparseChain]:
        with (
            self._steps(run) as steps,
            open_sparse(self.node.source, run) as tensor,
            run.reservation.hold(8 * sum(matrix.size for _, matrix in steps), "the matrices"),
        ):
            yield SparseChain(tensor.array, steps)

    def explain(self) -> list[str]:
        node, dims = self.node, [self.node.source.schema.dims[mode] for mode in self._order]
        if self._is_sparse:
            way = self._ways.explain() if self._ways and self._ways.is_sparse else "way: sparse"
            result = ["the result is sparse, with DEFAULT 0"] if node.has_sparse_result else []
            return [f"Multiply {', '.join(dims)}", way, *result]
        best, written = (chain_cost(node.source.shape, node.rows, order) for order in (self._order, list(node.rows)))
        return [
            f"Multiply {', then '.join(dims)}",
            *([self._ways.explain()] if self._ways else []),
            f"operations: {best:,} (in the order written: {written:,})",
        ]


@runs(Mttkrp)
class MttkrpPlan(PhysicalArray[Mttkrp]):
    """Makes one pass, over every cell or over the non-zeros alone."""

    def __init__(self, node: Mttkrp) -> None:
        self.node, self._rank = node, node.shape[1]
        sparse = sparse_pass_nanoseconds(node.source.outline.population, len(node.factors), self._rank)
        self._ways = ways(node.source, self._rank, 1, sparse)
        self._is_sparse = bool(self._ways and self._ways.is_sparse)

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        node, dtype = self.node, self.node.dtype
        with run.reservation.allocate(node.shape[::-1], dtype, "the result") as out:
            with ExitStack() as held:
                factors = [out] * len(node.source.shape)
                for mode, plan in node.factors.items():
                    factors[mode] = held.enter_context(run.reservation.allocate(plan.shape[::-1], dtype, "a factor"))
                    with physical(plan).values(run, "a factor") as values:
                        factors[mode][...] = values.T
                if self._is_sparse:
                    tensor: Tensor = held.enter_context(open_sparse(node.source, run))
                else:
                    check_fillable(node.source)
                    tensor = DenseTensor(held.enter_context(physical(node.source).open(run)))
                    if self.goes_to_cluster(run):
                        tensor = held.enter_context(sharded(tensor.array, run, stays=False))
                tensor.contract((node.mode,), factors, out, run)
            yield MemoryArray(out.T)

    def work(self, run: Run) -> Work | None:
        if self._is_sparse or not self.node.source.schema.cells:
            return None
        return replace(_one_pass(self.node.source, self._rank, 0), width=self._rank)

    def explain(self) -> list[str]:
        source = self.node.source
        cells = source.outline.population if self._is_sparse else source.schema.cells
        return [
            f"MTTKRP onto {self.node.schema.dims[0]}",
            *([self._ways.explain()] if self._ways else []),
            f"operations: {cells * self._rank:,}, in one pass",
        ]


@runs(KhatriRaoProduct)
class KhatriRaoPlan(PhysicalArray[KhatriRaoProduct]):
    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with ExitStack() as held:
            matrices = [held.enter_context(physical(plan).values(run, "a matrix")) for plan in self.node.matrices]
            yield KhatriRao(list(map(np.asarray, matrices)))

    def explain(self) -> list[str]:
        return ["Khatri-Rao product"]


@runs(ReorderedOperand)
class ReorderedOperandPlan(PhysicalArray[ReorderedOperand]):
    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        node = self.node
        with run.allocate(node.shape, node.dtype, "a reordered operand") as out:
            with physical(node.source).values(run, "an operand") as values:
                out[...] = values.take(node.order, node.axis)
            yield MemoryArray(out)

    def explain(self) -> list[str]:
        return [f"Match {self.node.schema.dims[self.node.axis]} by label"]


@runs(BlockProduct)
class BlockProductPlan(PhysicalArray[BlockProduct]):
    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        left, right, tensors = self.node.left, self.node.right, []
        with ExitStack() as held:
            if is_mostly_zero(left):
                cells = [held.enter_context(physical(plan).cells(run)) for plan in (left, right)]
                yield SparseProduct(cells[0], cells[1], right.attribute.default)
                return
            for plan in (left, right):
                tensors.append(held.enter_context(physical(plan).open(run)))
                if plan.computed and not plan.outline.sparse:  # Each of its cells is read many times.
                    tensors[-1] = held.enter_context(materialise(tensors[-1], run, run.spare_bytes // 4))
            yield MatrixProduct(*tensors)

    def explain(self) -> list[str]:
        left = self.node.left
        cells = left.outline.population if is_mostly_zero(left) else left.schema.cells
        return ["Multiply in tiles", f"operations: {cells * self.node.shape[1]:,}"]


@runs(WeightedSum)
class WeightedSumPlan(PhysicalArray[WeightedSum]):
    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with ExitStack() as held:
            cells = Cells(*(held.enter_context(physical(plan).open(run)) for _, plan in self.node.terms))
            first, *rest = (
                call("*", [cast(column, "float64"), Constant("float64", weight)])
                for column, (weight, _) in zip(attributes_of(cells), self.node.terms, strict=True)
            )
            yield Computed(cells, [call("+", [first, *rest]) if rest else first])

    def explain(self) -> list[str]:
        return [f"Add up, times {' and '.join(str(weight) for weight, _ in self.node.terms)}"]


@runs(SingularFactor)
class SingularFactorPlan(PhysicalArray[SingularFactor]):
    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with ExitStack() as held:
            with physical(self.node.tall).open(run) as matrix:
                factor = held.enter_context(singular_factor(matrix, self.node.factor, run))
            yield factor

    def explain(self) -> list[str]:
        factor = self.node.factor
        return ["Singular values" if factor == "values" else f"{factor.title()} singular vectors"]
