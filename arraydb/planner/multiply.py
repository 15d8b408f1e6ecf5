"""The plan for TTM and TTV."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from arraydb_operators.array.slicing import Sliced
from arraydb_operators.chunked import ChunkedArray, Modes, float_type, other_modes
from arraydb_operators.run import Run
from arraydb_operators.tensor.chain import chain_cost, chain_order
from arraydb_operators.tensor.ttm import lazy_chain
from arraydb_storage import Dimension
from arraydb_storage.values import Values

from .plans import Plan, derived_schema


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

    @contextmanager
    def matrix(self, run: Run, dtype: np.dtype[Any]) -> Iterator[Values]:
        with self.plan.values(run, "a matrix") as values:
            yield (values.T if self.transposed else values.reshape(self.shape)).astype(dtype, copy=False)


class Multiply(Plan):
    """A chain of TTMs and TTVs on different modes, in its cheapest order."""

    def __init__(self, source: Plan, operands: dict[int, Operand], name: str, at_least: DTypeLike = "float32") -> None:
        self.source, self.operands, self.name = source, operands, name
        self.inputs = [source, *(operand.plan for operand in operands.values())]
        self._rows = {mode: operand.shape[0] for mode, operand in operands.items()}
        self._order = chain_order(source.shape, self._rows)
        self.kept = other_modes(len(source.shape), [mode for mode, operand in operands.items() if operand.drops])
        """The source's modes that the result still has."""
        dimensions = [
            Dimension(each.name, self._rows[mode]) if mode in operands else each
            for mode, each in enumerate(source.schema.dimensions)
            if mode in self.kept
        ]
        dtype = float_type(np.dtype(at_least), source.dtype, *(operand.plan.dtype for operand in operands.values()))
        self.schema = derived_schema(dimensions, dtype, source.schema.attributes[0].name)

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with ExitStack() as held:
            steps = [(mode, held.enter_context(self.operands[mode].matrix(run, self.dtype))) for mode in self._order]
            chain = lazy_chain(held.enter_context(self.source.open(run)), steps)
            yield without_modes(chain, self.kept)

    @property
    def signature(self) -> str:
        return repr([(mode, operand.transposed) for mode, operand in self.operands.items()])

    def explain(self) -> list[str]:
        dims, shape = self.source.schema.dims, self.source.shape
        best, written = (chain_cost(shape, self._rows, order) for order in (self._order, list(self.operands)))
        return [
            f"Multiply {', then '.join(dims[mode] for mode in self._order)}",
            f"operations: {best:,} (in the order written: {written:,})",
        ]


def without_modes(array: ChunkedArray, kept: Modes) -> ChunkedArray:
    """Drop the other modes, which have length 1."""
    selection = tuple(range(side) if mode in kept else 0 for mode, side in enumerate(array.shape))
    return array if len(kept) == array.order else Sliced(array, selection)
