"""The lines that EXPLAIN shows for the method of a fit."""

from collections.abc import Sequence
from math import prod
from typing import cast

from arraydb_operators.tensors.gpu import Placement
from arraydb_storage.system.sizes import format_size

from ....models.method import Method
from ....models.planning_context import PlanningContext, TreeChoice
from ..dimension_trees.search import Costs, flat_tree
from ..explain import draw_tree
from .gpu_choice import draw_placement
from .tensor_choice import Intake


def draw_method(method: Method) -> list[str]:
    """Its details, and then the start that was chosen and the alternatives."""
    lines = [line for each in method.details for line in ([each] if isinstance(each, str) else each.explain())]
    return lines + [
        f"{'rather than' if at else 'start'}: {name}, predicted {nanoseconds / 1e9:.3g} s in all"
        for at, (nanoseconds, name, _) in enumerate(method.routes)
    ]


def draw_sweeps(
    choice: TreeChoice, context: PlanningContext, intake: Intake, placement: Placement | None, dims: Sequence[str]
) -> list[str]:
    """The dimension tree, and what a sweep on it costs in time, reads and memory."""
    (tree, operations, time), layout, copy, limit = choice, intake.layout, intake.copy, context.limit
    flat, passes, milliseconds = flat_tree(cast(Costs, time)), tree.reads, time.per_sweep(tree) / 1e6
    if intake.is_sparse:
        spilled = format_size(layout.nbytes * layout.missed) if layout.missed else "none"
        return [
            f"the non-zeros are sorted for each mode, into about {format_size(layout.nbytes)} of pages",
            f"predicted time per sweep: {milliseconds:.3g} ms, in {passes:.3g} passes on the CPU",
            f"expected reads of spilled pages: {spilled} per sweep",
        ]
    ours, theirs, paged = operations.per_sweep(tree), operations.per_sweep(flat), layout.chunks is not None
    peak = intake.held + (0 if placement else time.path_bytes(tree)) + 4 * 8 * prod(layout.chunk(()))
    peak += layout.nbytes if paged or copy else 0
    wanted = layout.nbytes - (placement.resident_bytes if placement else 0)
    missed = passes * min(wanted, layout.nbytes * layout.missed)
    reads = f"{format_size(missed) if missed else 'none'} per sweep"
    return [
        *([f"the source is first copied to {copy}"] if copy else []),
        *(draw_placement(placement, layout.nbytes) if placement else []),
        f"tree: {context.tree}" + (f", repeating every {tree.sweeps} sweeps" if tree.sweeps > 1 else ""),
        *(f"  {line}" for line in draw_tree(tree, dims)),
        f"operations per sweep: {ours:,.0f} (flat tree: {theirs:,.0f}, {theirs / max(1, ours):.2f}x)",
        f"predicted time per sweep: {milliseconds:.3g} ms (flat tree: {time.per_sweep(flat) / 1e6:.3g} ms)",
        f"passes over the array per sweep: {passes:.3g}" + (", a slab at a time" if tree.fused else ""),
        f"expected reads: {format_size(layout.nbytes)} at first, then {reads}" if paged else "expected reads: none",
        f"peak memory: {format_size(min(limit, peak))} of {format_size(limit)}",
    ]
