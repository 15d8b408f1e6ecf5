"""The MTTKRPs of a sparse tensor's sweeps, on a dimension tree where the fibres are long enough for one to pay.

A node of the tree is the tensor with some modes summed. It has R numbers for each fibre of those modes that holds a
non-zero, and the other modes' MTTKRPs then visit the fibres instead of the non-zeros.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values

from ...arrays.chunked import Modes
from ...kernels.sparse.fibre_products import add_hadamard
from ...runtime.run import Run
from .contraction import Sums, by_rows
from .nonzeros import Nonzeros

_FLOAT64 = np.dtype(np.float64)
_FIBRE_COST = 12
"""What it costs to store a fibre's sums, where reading a non-zero or a factor's row costs 1."""
_LEAST_PRODUCTS = 1 << 19
"""With fewer multiplications in a pass, the time goes to the calls, of which a tree makes more."""


class _Pass(NamedTuple):
    sums: Sums
    inputs: Modes
    """The matrices that it multiplies, numbered like the modes. The node comes after the last mode."""
    output: int


def sparse_mttkrps(
    tensor: Nonzeros, modes: Modes, factors: Sequence[Values], run: Run
) -> Generator[tuple[int, Values], None, None]:
    """Yield the MTTKRP of each of `modes`, round and round. It follows `Tensor.mttkrps`."""
    rank, node = len(factors[0]), tensor.order
    with ExitStack() as held:
        buffer = held.enter_context(run.allocate((max(tensor.shape[m] for m in modes), rank), _FLOAT64, "an MTTKRP"))
        groups = _groups(tensor, modes, rank, run)
        fibres = max((tensor.split(group, run).fibres for group in groups if len(group) > 1), default=0)
        if 8 * rank * fibres > max(0, run.spare_bytes // 2):  # The estimate was too low, or the memory is in use.
            groups, fibres = [(mode,) for mode in modes], 0
        matrices = {node: held.enter_context(run.allocate((fibres, rank), _FLOAT64, "a tree's node"))} if fibres else {}
        passes = [each for group in groups for each in _passes(tensor, group, rank, run)]
        held.enter_context(
            run.reservation.declare((page for each in passes for page in each.sums.pages()), cyclic=True)
        )
        copied, transposed = dict[int, Values](), np.empty(buffer.size)
        while True:
            for sums, inputs, output in passes:
                for mode in inputs:
                    if mode != node and copied.get(mode) is not factors[mode]:
                        matrices[mode], copied[mode] = by_rows(factors[mode], matrices.get(mode)), factors[mode]
                operands = [matrices[mode][:side] for mode, side in zip(inputs, sums.sides, strict=True)]
                if output == node:
                    sums.into(matrices[node][: len(sums.rows)], operands, add_hadamard)
                else:
                    mttkrp = transposed[: rank * len(sums.rows)].reshape(rank, -1)
                    sums.into(buffer[: len(sums.rows)], operands, add_hadamard, mttkrp)
                    yield output, mttkrp
                    copied.pop(output, None)


def _passes(tensor: Nonzeros, group: Modes, rank: int, run: Run) -> Iterator[_Pass]:
    """The passes that give the MTTKRPs of consecutive modes. If there are several modes, they share a node."""

    def of(part: Nonzeros, names: Modes, output: int) -> _Pass:
        kept = (names.index(output),)
        return _Pass(Sums(part, kept, rank, run), tuple(names[at] for at in part.levels(kept)), output)

    modes, node = tuple(range(tensor.order)), tensor.order
    if len(group) == 1:
        yield of(tensor, modes, group[0])
    else:
        split = tensor.split(group, run)
        yield of(split.inside, (node, *(mode for mode in modes if mode not in group)), node)
        yield from (of(split.places, (node, *group), mode) for mode in group)


def _groups(tensor: Nonzeros, modes: Modes, rank: int, run: Run) -> list[Modes]:
    """The cheapest way to cut the order of updates into runs of modes, each of which shares a node."""
    if tensor.count * max(rank, 8) < _LEAST_PRODUCTS:
        return [(mode,) for mode in modes]

    def cost(group: Modes) -> float:
        """For each non-zero."""
        if len(group) == 1:
            return tensor.order
        share, size = tensor.fibres_per_nonzero(group, run), len(group)
        fits = rank * share * tensor.count <= 2 * run.chunk_cells
        return 1 + tensor.order - size + share * (_FIBRE_COST + size * (size + 1)) if fits else np.inf

    return _cheapest_cuts(modes, cost, tensor.order - 1)


def _cheapest_cuts(modes: Modes, cost: Callable[[Modes], float], longest: int) -> list[Modes]:
    best: list[tuple[float, list[Modes]]] = [(0, [])]
    for stop in range(1, len(modes) + 1):
        runs = [(best[start], modes[start:stop]) for start in range(max(0, stop - max(1, longest)), stop)]
        best.append(min((before + cost(last), [*groups, last]) for (before, groups), last in runs))
    return best[-1][1]
