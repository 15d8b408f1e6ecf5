"""Running and moving frames of a dense block in one compiled loop, which is traced from the aggregate's `Fold`."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import Block, DataError, Vector
from arraydb_storage.schema.values import Values

from ...arrays.chunked import replaced
from ...expressions.nodes import with_nulls
from ...kernels.folds.frames import FrameProgram, fold_frames
from ...kernels.folds.reduction import LANES
from ...kernels.folds.tracing import UNTRACEABLE, Formula, Output, Trace
from ...runtime import scratch
from .folds import Fold, State
from .groups import Groups

_MASK = np.dtype(bool)


class _SingleCells(Groups):
    """Each traced cell is a group of its own."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def fold(self, function: np.ufunc, values: Values, dtype: np.dtype[Any], identity: Any) -> Any:
        return self._trace.typed(values, dtype)

    def spread(self, totals: Values) -> Values:
        return totals

    def sizes(self) -> Any:
        return self._trace.typed(1, np.dtype(np.int64))


class CompiledFrames(NamedTuple):
    fold: Fold
    programs: dict[tuple[bool, bool], FrameProgram]
    """By whether a block has a mask of NULLs, and whether it has one of the cells that are present."""
    finishes: bool
    """Whether the kernel gives the results. If not, it gives states, and NumPy finishes them."""

    def of(self, block: Block, mode: int, lead: int, width: int, count: int, common: State) -> Vector:
        """`count` frames of a block's only attribute, of which the first starts `lead` positions before the block.

        Every frame also takes in `common`, which is empty or has one position along `mode`.
        """
        ((values, null),), shape = block.vectors.values(), block.shape
        before, after = prod(shape[:mode]), prod(shape[mode + 1 :])

        def planes(array: Values) -> Values:
            """The kernel's vectors run along the last axis, so that is made the longer one if it would be short."""
            array = array.reshape(before, array.shape[mode], after)
            return array.T if after < min(before, LANES // 2) else array

        program = self.programs[null is not None, block.present is not None]
        inputs = [np.broadcast_to(each, shape) for each in (values, null, block.present) if each is not None]
        results = [scratch.empty(replaced(shape, mode, count), dtype) for dtype in program.finish.types]
        suffixes = tuple([scratch.empty((min(width, shape[mode] + 1), LANES), dtype) for dtype in program.join.types])
        given, shared, out = (tuple(map(planes, arrays)) for arrays in (inputs, common, results))
        fold_frames(given, shared, suffixes, out, lead, width, program=program)
        if not self.finishes:
            return self.fold.finish(results)
        return with_nulls(results[0], results[1] if len(results) > 1 else None)


def compiled_frames(fold: Fold, dtype: np.dtype[Any]) -> CompiledFrames | None:
    """`None` if the fold cannot be traced on values of this type."""
    totals = [total.dtype for total in fold.totals]

    def start(masked: bool, has_gaps: bool) -> Formula:
        def single(trace: Trace, inputs: list[Any]) -> State:
            vector = Vector(inputs[0], inputs[1] if masked else None)
            return fold.start(_SingleCells(trace), [vector], inputs[-1] if has_gaps else None)

        return _traced(single, [dtype, *[_MASK] * (masked + has_gaps)])

    def joined(trace: Trace, inputs: list[Any]) -> State:
        out: list[Any] = [Output() for _ in totals]
        fold.join(inputs[: len(totals)], inputs[len(totals) :], out)
        return [each.symbol for each in out]

    try:
        blank = _traced(lambda trace, _: [trace.typed(total.identity, total.dtype) for total in fold.totals], [])
        starts = {(masked, gaps): start(masked, gaps) for masked in (False, True) for gaps in (False, True)}
        join = _traced(joined, totals * 2)
    except UNTRACEABLE:
        return None
    try:
        finish, finishes = _traced(lambda _, state: [x for x in fold.finish(state) if x is not None], totals), True
    except (*UNTRACEABLE, DataError):  # A check for overflow needs the real totals.
        finish, finishes = _traced(lambda _, state: state, totals), False
    return CompiledFrames(fold, {key: FrameProgram(blank, x, join, finish) for key, x in starts.items()}, finishes)


def _traced(function: Callable[[Trace, list[Any]], Sequence[Any]], types: Sequence[np.dtype[Any]]) -> Formula:
    trace = Trace()
    return trace.formula(function(trace, list(map(trace.input, types))))
