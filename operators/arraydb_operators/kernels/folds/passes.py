"""Running a trace on a block. The folds are compiled, and NumPy computes the steps on their totals.

A fold that needs another's totals, as a variance needs the mean, goes in a later pass, when the block is in the cache.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...compiler import kernel
from ...runtime import scratch
from .layout import AxisGrouping, layout_of
from .reduction import Program, reduce_block
from .tracing import Step, Trace

_FOLDS_IN_A_PASS = 8
"""More would not fit in the registers."""
_MOST_KERNELS = 128
"""Formulas are endless, so only the most recent stay loaded."""


@lru_cache(_MOST_KERNELS)
def _kernel_for(program: Program) -> Callable[..., None]:
    return partial(kernel(reduce_block), program=program)


class Passes:
    """The work that leads to some steps of a trace."""

    def __init__(self, trace: Trace, results: Sequence[int]) -> None:
        steps, self._literals, self._results = trace.steps, trace.literals, results
        depths: list[int] = []
        for step in steps:
            depths.append(max([depths[each] for each in step.operands], default=0) + _is_fold(step))
        self.needed = _ancestors(steps, results, lambda step: True)
        folds = [number for number in self.needed if _is_fold(steps[number])]
        spreads = [steps[number].operands[0] for number in self.needed if steps[number].operation == "spread"]
        on_totals = _ancestors(steps, [*results, *spreads], lambda step: not _is_fold(step))
        self._stages: list[Callable[..., None]] = []
        for depth in range(max(depths, default=0) + 1):
            ready = [number for number in folds if depths[number] == depth]
            self._stages += [
                _Pass(steps, ready[at : at + _FOLDS_IN_A_PASS]) for at in range(0, len(ready), _FOLDS_IN_A_PASS)
            ]
            self._stages += [
                partial(_with_numpy, number, steps[number])
                for number in on_totals
                if depths[number] == depth and steps[number].operands and not _is_fold(steps[number])
            ]

    def __call__(self, shape: Shape, groupings: tuple[AxisGrouping, ...], inputs: dict[int, Values]) -> list[Values]:
        """The inputs are given by the numbers of their steps. A result has an axis for each axis of the block."""
        known = self._literals | inputs
        for stage in self._stages:
            stage(known, shape, groupings)
        return [known[number] for number in self._results]


def _is_fold(step: Step) -> bool:
    return step.operation.startswith("fold ")


def _ancestors(steps: Sequence[Step], numbers: Iterable[int], follows: Callable[[Step], bool]) -> list[int]:
    """In order, these steps and all that they need. Only the operands of a step that it `follows` count."""
    found = set(numbers)
    for number in reversed(range(len(steps))):
        if number in found and follows(steps[number]):
            found.update(steps[number].operands)
    return sorted(found)


def _with_numpy(number: int, step: Step, known: dict[int, Values], *_: object) -> None:
    function: Callable[..., Values] = np.asarray if step.operation == "astype" else getattr(np, step.operation)
    known[number] = np.asarray(function(*[known[each] for each in step.operands]), step.dtype)


class _Pass:
    """Some folds that one call of a kernel computes."""

    def __init__(self, steps: Sequence[Step], folds: Sequence[int]) -> None:
        used = _ancestors(steps, folds, lambda step: step.operation != "spread")
        renumbered = {number: at for at, number in enumerate(used)}
        self._steps = tuple(
            Step(operation, () if operation == "spread" else tuple(map(renumbered.__getitem__, operands)), dtype)
            for operation, operands, dtype in map(steps.__getitem__, used)
        )
        self._literals = [number for number in used if steps[number].operation == "literal"]
        self._inputs = [number for number in used if steps[number].operation == "input"]
        self._spreads = [steps[number].operands[0] for number in used if steps[number].operation == "spread"]
        self._identities = {number: steps[number].operands[1] for number in folds}

    def __call__(self, known: dict[int, Values], shape: Shape, groupings: tuple[AxisGrouping, ...]) -> None:
        given = [known[number][(None,) * (len(shape) - known[number].ndim) + (...,)] for number in self._inputs]
        layout = layout_of(shape, groupings, tuple([(each.shape, each.strides) for each in given]))
        order, columns = layout.order, layout.columns
        inputs = [each.transpose(order).reshape(own) for each, own in zip(given, layout.input_sides, strict=True)]
        spreads = [known[number].transpose(order).reshape(layout.group_sides) for number in self._spreads]
        spreads = spreads if columns is None else [each.take(columns, -1) for each in spreads]
        totals = [scratch.full(layout.group_sides, known[at], known[at].dtype) for at in self._identities.values()]
        program = Program(self._steps, layout.row_grouping, tuple([each.shape[-1] > 1 for each in inputs + spreads]))
        literals = tuple([known[number] for number in self._literals])
        _kernel_for(program)(layout.sides, layout.runs, columns, literals, tuple(inputs), tuple(spreads), tuple(totals))
        inverse = list(map(order.index, range(len(order))))
        for number, total in zip(self._identities, totals, strict=True):
            known[number] = total.reshape(layout.group_shape).transpose(inverse)
