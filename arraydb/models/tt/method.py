"""Choosing how to fit a tensor train: by TT-SVD alone, or by sweeps from a sample or from TT-SVD."""

from math import prod

from arraydb_operators.tt.als import TtAls, product_cells, unconverged
from arraydb_operators.tt.sampled_start import SampledStart, sampled_box
from arraydb_operators.tt.svd import TtSvd
from arraydb_storage import DataError, LimitError, QueryError
from arraydb_storage.grid import Shape, shape_of
from arraydb_storage.system.sizes import format_size

from ..method import Method
from ..planning_context import PlanningContext

_TWO_PASSES = "passes over the array: 2, and 2 over each remainder that does not fit in memory"
_COPIES = 3
"""A product is held with the interface that multiplies it, and with the next product."""


def tt_method(asked: str, ranks: Shape | None, error: float, context: PlanningContext) -> Method:
    if context.marks:
        raise DataError(
            "a tensor train needs a value in every cell, and some are NULL or empty; fill them first, for example with "
            "RECONSTRUCT(TUCKER(x, rank => 5), fill => true), or give empty cells a default"
        )
    svd = TtSvd(ranks, error)
    by_svd = Method("TT-SVD", svd, [_TWO_PASSES])
    if ranks is None or asked == "svd":
        return by_svd
    shape = context.layout.shape
    cells, split = min((_working_cells(shape, ranks, split), split) for split in range(1, len(shape)))
    held = 8 * _COPIES * product_cells(shape, ranks, split)
    if asked == "auto" and (context.is_sparse or context.layout.missed or held > context.room):
        return by_svd
    if context.is_sparse:
        raise QueryError("method 'als' reads every cell, and this array is sparse; leave out method")
    if held > context.room:
        raise LimitError(
            f"method 'als' needs {format_size(held)} for its products; raise memory_limit, or leave it out"
        )
    start, details = unconverged(svd), ["start: TT-SVD"]
    if asked == "auto" and 8 * cells <= context.room:
        start = SampledStart(ranks, split, 8 * cells, context.seed, context.stopping.tol, start)
        share = prod(shape_of(sampled_box(shape, ranks, split))) / context.layout.cells
        details = [
            f"start: a sample of {share:.1%} of the cells, then 2 passes; no sweep follows if none would gain",
            "if the singular values have no clear gap at the ranks: TT-SVD as the start",
        ]
    details.append(f"passes over the array per sweep: 2, which meet at bond_{split}")
    return Method("ALS", TtAls(start, split, held, context.stopping), details)


def _working_cells(shape: Shape, ranks: Shape, split: int) -> int:
    """What a sampled start holds, which is also a measure of its work besides the passes."""
    return 2 * prod(shape_of(sampled_box(shape, ranks, split))) + _COPIES * product_cells(shape, ranks, split)
