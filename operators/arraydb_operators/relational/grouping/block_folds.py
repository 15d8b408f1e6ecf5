"""The partial aggregates of one block, computed by NumPy or, for a large array, by a compiled loop.

The compiled loop also takes in the filters and formulas below the aggregates, as far as they can be traced. Which way
is taken depends only on the query and the array, so a result does not depend on what has been compiled before.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.schema.types import DTYPES
from arraydb_storage.schema.values import Values

from ...expressions.nodes import Column, Constant, Expression, Strict, both
from ...kernels.folds.passes import Passes
from ...kernels.folds.tracing import UNTRACEABLE, Trace
from ..aggregates.folds import Fold, State
from ..aggregates.groups import AxisGroups, Groups
from ..cell_array import CellArray, Wanted
from ..cells.filter_and_project import Computed, Unfiltered
from ..cells.rows import attributes_of

COMPILED_CELLS = 1 << 23
"""With fewer cells than this, NumPy has finished before LLVM would be loaded."""

Signature = tuple[tuple[tuple[int, np.dtype[Any], bool], ...], bool]
"""The number and type of each of a block's vectors and whether it has a mask; and whether cells may be empty."""


class _TracedGroups(Groups):
    def __init__(self, trace: Trace) -> None:
        self._trace, self.sizes_symbol = trace, trace.input(np.dtype(np.int64))

    def fold(self, function: np.ufunc, values: Values, dtype: np.dtype[Any], identity: Any) -> Any:
        return self._trace.fold(function, values, dtype, identity)

    def spread(self, totals: Values) -> Any:
        return self._trace.spread(totals)

    def sizes(self) -> Any:
        return self.sizes_symbol


class _Compiled(NamedTuple):
    passes: Passes
    inputs: list[int]
    """The step that stands for each of a block's arrays."""
    sizes: int | None
    """The step that stands for the sizes of the groups, if a fold asks for them."""


@dataclass
class BlockFolds:
    """Folds of formulas of the attributes of `source`, over the cells at which a condition holds."""

    source: CellArray
    folds: Mapping[int, Fold]
    arguments: Mapping[int, Sequence[Expression]]
    where: Expression | None = None
    compiles: bool = False
    _compiled: dict[Signature, _Compiled | None] = field(default_factory=dict)

    @property
    def wanted(self) -> Wanted:
        formulas = [*chain(*self.arguments.values()), *filter(None, [self.where])]
        return sorted(frozenset[int]().union(*(each.columns for each in formulas)))

    def start(self, groups: Groups, block: Block) -> dict[int, State]:
        if not (self.compiles and isinstance(groups, AxisGroups) and (compiled := self._for(_signature(block)))):
            return self._evaluate(groups, block)
        inputs = dict(zip(compiled.inputs, _arrays(block), strict=True))
        if compiled.sizes is not None:
            inputs[compiled.sizes] = groups.sizes()
        totals = iter(compiled.passes(block.shape, groups.groupings, inputs))
        return {number: [next(totals) for _ in fold.totals] for number, fold in self.folds.items()}

    def can_be_traced(self) -> bool:
        source = self.source
        return bool(
            self._for((tuple([(n, DTYPES[source.types[n]], source.nullable[n]) for n in self.wanted]), not source.full))
        )

    def _evaluate(self, groups: Groups, block: Block) -> dict[int, State]:
        present = block.present if self.where is None else both(block.present, self.where.holds(block, block.present))
        return {
            n: fold.start(groups, [each.evaluate(block, present) for each in self.arguments[n]], present)
            for n, fold in self.folds.items()
        }

    def _for(self, signature: Signature) -> _Compiled | None:
        if signature not in self._compiled:
            try:
                self._compiled[signature] = self._traced(signature)
            except UNTRACEABLE:
                self._compiled[signature] = None
        return self._compiled[signature]

    def _traced(self, signature: Signature) -> _Compiled:
        trace, (columns, has_gaps), mask = Trace(), signature, np.dtype(bool)
        vectors = {n: Vector(trace.input(dtype), trace.input(mask) if masked else None) for n, dtype, masked in columns}
        block, groups = Block((), vectors, present=trace.input(mask) if has_gaps else None), _TracedGroups(trace)
        results: list[Any] = [total for state in self._evaluate(groups, block).values() for total in state]
        passes, sizes = Passes(trace, [each.number for each in results]), groups.sizes_symbol.number
        return _Compiled(passes, [each.number for each in _arrays(block)], sizes if sizes in passes.needed else None)


def _signature(block: Block) -> Signature:
    columns = [(number, values.dtype, null is not None) for number, (values, null) in block.vectors.items()]
    return tuple(columns), block.present is not None


def _arrays(block: Block) -> list[Any]:
    return [each for vector in (*block.vectors.values(), [block.present]) for each in vector if each is not None]


def is_worth_compiling(array: CellArray) -> bool:
    return array.population >= COMPILED_CELLS and not array.sparse


def block_folds(arguments: Computed, folds: Mapping[int, Fold], taken: Sequence[Wanted]) -> BlockFolds:
    """`taken` has the attributes that each fold takes, at the fold's number."""
    is_large = is_worth_compiling(arguments)
    layers = [arguments] if is_large else []
    while layers and (merged := layers[-1].merged()):
        layers.append(merged)
    for layer in reversed(layers):
        if fused := _fused(layer, folds, taken):
            return fused
    columns = attributes_of(arguments)
    return BlockFolds(arguments, folds, {n: [columns[each] for each in taken[n]] for n in folds}, compiles=is_large)


def _fused(layer: Computed, folds: Mapping[int, Fold], taken: Sequence[Wanted]) -> BlockFolds | None:
    """The folds with the formulas of `layer` in their loop, if those can be traced."""
    inputs: dict[Expression, Column] = {}

    def as_input(part: Expression) -> Expression | None:
        """NumPy computes a formula of one dimension once for each position, which is cheaper than the loop would be."""
        if isinstance(part, Column) or (part.only_mode is not None and not any(map(_may_fail, part.walk()))):
            return inputs.setdefault(part, Column(part.type, len(inputs), may_be_null=part.may_be_null))
        return None

    where = layer.where and layer.where.substitute(as_input)
    arguments = {n: [layer.outputs[each].substitute(as_input) for each in taken[n]] for n in folds}
    leaves = (
        each
        for formula in chain(*arguments.values(), [where])
        if formula
        for each in formula.walk()
        if not each.operands
    )
    if not all(isinstance(each, Column | Constant) for each in leaves):
        return None
    fused = BlockFolds(Unfiltered(layer, list(inputs)), folds, arguments, where, compiles=True)
    return fused if fused.can_be_traced() else None


def _may_fail(part: Expression) -> bool:
    """Such a part must know which cells pass the filter, since only those may cause an error."""
    return isinstance(part, Strict) and part.fault is not None and part.undefined is not None
