"""The operators TTM, TTV, MTTKRP and KHATRI_RAO: their options, their checks and their plans."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray, float_type
from arraydb_operators.arrays.memory import MemoryArray
from arraydb_operators.cluster.tensor import sharded
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dense.khatri_rao import KhatriRao
from arraydb_operators.tensors.dense.tensor import DenseTensor
from arraydb_operators.tensors.tensor import Tensor
from arraydb_storage import Dimension, QueryError

from ....modes import mode_name
from ....options import NoOptions, flag, one_or_list, option
from ....runtime.settings import Settings
from ....schemas import COMPONENT, derived_schema, shape_text
from ...physical.distribution import Work
from ...physical.multiply import Multiply, Operand, one_pass
from ...physical.plans import Plan
from ...physical.sparsity import check_fillable, open_sparse, sparse_pass_nanoseconds, ways
from ...rules.tensor_rules import rewritten
from ..operands import as_array, find_mode
from .aligned import aligned

_LABELLED_ROWS = 1 << 22
"""Labels lie in memory, so a longer Khatri-Rao product has none."""


@dataclass(frozen=True)
class TtvOptions:
    mode: Any = option(one_or_list(mode_name), "the dimension to multiply, or a list of them")


@dataclass(frozen=True)
class TtmOptions(TtvOptions):
    transpose: bool = option(flag, "true if each matrix is I x J, like a factor", False)


@dataclass(frozen=True)
class MttkrpOptions:
    mode: str | int = option(mode_name, "the dimension to keep")


def bind_ttm(settings: Settings, options: TtmOptions, array: Any, matrices: Any) -> Plan:
    return _multiply("TTM", as_array(array), matrices, options.mode, 2, options.transpose)


def bind_ttv(settings: Settings, options: TtvOptions, array: Any, vectors: Any) -> Plan:
    return _multiply("TTV", as_array(array), vectors, options.mode, 1, False)


def _multiply(operator: str, source: Plan, given: Any, named: Any, order: int, transposed: bool) -> Plan:
    noun = "matrix" if order == 2 else "vector"
    names = named if isinstance(named, tuple) else [named]
    values = given if isinstance(named, tuple) and isinstance(given, list | tuple) else [given]
    if not names or len(values) != len(names):
        raise QueryError(f"each mode needs one {noun}, but there are {len(names)} mode(s) and {len(values)} of those")
    operands: dict[int, Operand] = {}
    for name, value in zip(names, values, strict=True):
        mode, plan = find_mode(source, name), as_array(value, f"the {noun}")
        dimension = source.schema.dimensions[mode]
        operand = Operand(plan, transposed)
        flipped = order == len(plan.shape) == 2 and operand.shape[0] == dimension.length != operand.shape[1]
        if len(plan.shape) == order and not flipped:
            operand = Operand(aligned(plan, 0 if transposed else order - 1, dimension), transposed)
        if mode in operands:
            raise QueryError(f"mode '{dimension.name}' is listed twice")
        if len(plan.shape) != order or operand.shape[1] != dimension.length:
            wanted = "cells" if order == 1 else "rows" if transposed else "columns"
            raise QueryError(
                f"mode '{dimension.name}' needs a {noun} of {dimension.length} {wanted}, but {plan.name} is "
                + shape_text(plan.shape)
                + (f"; try transpose => {str(not transposed).lower()}" if flipped else "")
            )
        operands[mode] = operand
    return rewritten(Multiply(source, operands, f"{operator}({source.name})"))


class Mttkrp(Plan):
    def __init__(self, source: Plan, factors: dict[int, Plan], mode: int, rank: int) -> None:
        self._source, self._factors, self._mode, self._rank = source, factors, mode, rank
        self.inputs, self.name = [source, *factors.values()], f"MTTKRP({source.name})"
        dtype = float_type(source.dtype, *(factor.dtype for factor in factors.values()))
        self.schema = derived_schema([source.schema.dimensions[mode], _components(factors.values())], dtype)
        self._ways = ways(source, rank, 1, sparse_pass_nanoseconds(source.outline.population, len(factors), rank))

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with run.reservation.allocate(self.shape[::-1], self.dtype, "the result") as out:
            with ExitStack() as held:
                factors = [out] * len(self._source.shape)
                for mode, plan in self._factors.items():
                    factors[mode] = held.enter_context(
                        run.reservation.allocate(plan.shape[::-1], self.dtype, "a factor")
                    )
                    with plan.values(run, "a factor") as values:
                        factors[mode][...] = values.T
                if self._ways and self._ways.is_sparse:
                    tensor: Tensor = held.enter_context(open_sparse(self._source, run))
                else:
                    check_fillable(self._source)
                    tensor = DenseTensor(held.enter_context(self._source.open(run)))
                    if self.goes_to_cluster(run):
                        tensor = held.enter_context(sharded(tensor.array, run, stays=False))
                tensor.contract((self._mode,), factors, out, run)
            yield MemoryArray(out.T)

    def work(self, run: Run) -> Work | None:
        if (self._ways and self._ways.is_sparse) or not (self._factors and self._source.schema.cells):
            return None
        return replace(one_pass(self._source, self._rank, 0), width=self._rank)

    def explain(self) -> list[str]:
        cells = self._ways.nonzeros if self._ways and self._ways.is_sparse else self._source.schema.cells
        return [
            f"MTTKRP onto {self.schema.dims[0]}",
            *([self._ways.explain()] if self._ways else []),
            f"operations: {cells * self._rank:,}, in one pass",
        ]


def _components(matrices: Iterable[Plan]) -> Dimension:
    """The matrices' columns, with the labels of the first that has any."""
    columns = [each.schema.dimensions[1] for each in matrices]
    return replace(next((each for each in columns if each.labels), columns[0]), name=COMPONENT)


def _same_components(matrices: list[Plan]) -> list[Plan]:
    components = _components(matrices)
    return [aligned(each, 1, components) for each in matrices]


def factor_plans(source: Plan, given: Any, ranks: Sequence[int] | None, skip: int | None = None) -> dict[int, Plan]:
    """One I x R matrix per mode, checked. Without `ranks`, they need only agree with each other."""
    dimensions = source.schema.dimensions
    if not isinstance(given, list | tuple) or len(given) != len(dimensions):
        raise QueryError(f"{source.name} has {len(dimensions)} modes, so it needs a list of {len(dimensions)} matrices")
    plans = {mode: as_array(value, "the matrix") for mode, value in enumerate(given) if mode != skip}
    for mode, plan in plans.items():
        plans[mode] = aligned(plan, 0, dimensions[mode]) if len(plan.shape) == 2 else plan
        wanted = (dimensions[mode].length, *([ranks[mode]] if ranks else next(iter(plans.values())).shape[1:2] or [1]))
        if plan.shape != wanted:
            name, found = dimensions[mode].name, shape_text(plan.shape)
            raise QueryError(f"the factor for '{name}' must be {shape_text(wanted)}, but {plan.name} is {found}")
    return plans


def bind_mttkrp(settings: Settings, options: MttkrpOptions, array: Any, factors: Any) -> Plan:
    source = as_array(array)
    if len(source.shape) < 2:
        raise QueryError(f"{source.name} needs at least two dimensions")
    mode = find_mode(source, options.mode)
    plans = factor_plans(source, factors, None, skip=mode)
    if not (rank := next(iter(plans.values())).shape[1]):
        raise QueryError("the factors have no columns")
    return Mttkrp(source, dict(zip(plans, _same_components(list(plans.values())), strict=True)), mode, rank)


class KhatriRaoProduct(Plan):
    name = "KHATRI_RAO(...)"

    def __init__(self, matrices: list[Plan]) -> None:
        self.inputs = self._matrices = matrices
        dtype = float_type(*(matrix.dtype for matrix in matrices))
        self.schema = derived_schema([_all_rows(matrices), _components(matrices)], dtype)

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with ExitStack() as held:
            yield KhatriRao([np.asarray(held.enter_context(plan.values(run, "a matrix"))) for plan in self._matrices])

    def explain(self) -> list[str]:
        return ["Khatri-Rao product"]


def _all_rows(matrices: list[Plan]) -> Dimension:
    """Each matrix's labels become further labels of the product's rows, under the name of their own dimension."""
    sides, labels = [matrix.shape[0] for matrix in matrices], []
    for at, matrix in enumerate(matrices if prod(sides) <= _LABELLED_ROWS else ()):
        rows = matrix.schema.dimensions[0]
        for each in rows.labels:
            places = np.tile(np.repeat(np.arange(rows.length), prod(sides[at + 1 :])), prod(sides[:at]))
            labels.append(replace(each.take(places), name=each.name or rows.name))
    return Dimension("row", prod(sides), labels=tuple(labels))


def bind_khatri_rao(settings: Settings, options: NoOptions, matrices: Any) -> Plan:
    plans = [as_array(value, "the matrix") for value in matrices] if isinstance(matrices, list | tuple) else []
    if not plans or any(len(plan.shape) != 2 or plan.shape[1:] != plans[0].shape[1:] for plan in plans):
        found = f", not {', '.join(shape_text(plan.shape) for plan in plans)}" if plans else ""
        raise QueryError(f"it needs a list of matrices with the same number of columns{found}")
    return KhatriRaoProduct(_same_components(plans))
