"""A mask in memory that also keeps its cells as codes of subsets, for MTTKRPs with many columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import cycle, product
from math import prod

import numpy as np

from arraydb_storage.grid import Shape, ceil_div
from arraydb_storage.schema.values import Values

from ...arrays.chunked import other_modes
from ...arrays.in_memory import MemoryArray
from ...kernels.masked.subset_sums import GROUP_CELLS, ROWS, TABLE_GROUPS, add_marked, subset_codes
from ...runtime.run import Run
from ..cp_normal_equations import Mttkrps
from ..dense.tensor import DenseTensor, in_memory
from ..dimension_tree import Node

_FLOAT64 = np.dtype(np.float64)
_LANES = 8
"""Columns are padded to a multiple of this, which is whole vectors on every processor."""
_MOST_ADDITIONS = 1.2
"""The additions for each cell in a sweep, above which a dimension tree's products are quicker."""
_FEWEST_COLUMNS = 6
_MOST_CELLS = 1 << 28
"""The codes for a mode are made in one call, which cannot be cancelled."""
_TASK_ADDITIONS, _MOST_TASK_COLUMNS, _TASK_BYTES = 1 << 21, 64, 1 << 18


@contextmanager
def marks_in_memory(marks: Values, run: Run) -> Iterator[DenseTensor]:
    """The codes are kept if they save time for this shape, and if there is room for them."""
    shape = marks.shape
    additions = [_additions(shape, mode, _grouped_mode(shape, mode)) for mode in range(len(shape)) if len(shape) > 1]
    nbytes = int((sum(additions) + max(additions, default=0)) * marks.size)
    if not additions or sum(additions) > _MOST_ADDITIONS or marks.size > _MOST_CELLS or nbytes > run.spare_bytes // 8:
        yield in_memory(marks)
    else:
        with run.reservation.hold(nbytes, "the mask of the holes"):
            yield CodedMarks(marks)


def _additions(shape: Shape, kept: int, grouped: int) -> float:
    """The additions for each cell and column in one MTTKRP, which also bound the bytes of its codes."""
    groups, padding = ceil_div(shape[grouped], GROUP_CELLS), _padded(shape[kept], ROWS) / shape[kept]
    table = (1 << GROUP_CELLS) * groups / prod(shape)
    return (groups + ceil_div(groups, TABLE_GROUPS)) / shape[grouped] * padding + 2 * table


def _grouped_mode(shape: Shape, kept: int) -> int:
    """Packing the last mode takes longer, so it must be clearly the best."""
    modes = other_modes(len(shape), [kept])
    return min(modes, key=lambda mode: _additions(shape, kept, mode) * (1.2 if mode == len(shape) - 1 else 1))


def _padded(length: int, unit: int) -> int:
    return ceil_div(length, unit) * unit


class CodedMarks(DenseTensor):
    def __init__(self, marks: Values) -> None:
        super().__init__(MemoryArray(marks))
        self._marks, self._codes = marks, dict[int, Values]()
        self._grouped = [_grouped_mode(self.shape, mode) for mode in range(self.order)]

    def mttkrps(self, tree: Node, factors: Sequence[Values], run: Run) -> Mttkrps:
        width = _padded(len(factors[0]), _LANES)
        fibres = max(self.cells // self.shape[mode] // self.shape[other] for mode, other in enumerate(self._grouped))
        cells = width * (2 * fibres + sum(self.shape) + max(self.shape) + (self.order + 1) * ROWS)
        if len(factors[0]) < _FEWEST_COLUMNS or cells > run.chunk_cells:
            return super().mttkrps(tree, factors, run)
        return self._from_codes(tree, factors, cells, run)

    def _from_codes(self, tree: Node, factors: Sequence[Values], cells: int, run: Run) -> Mttkrps:
        columns, width = len(factors[0]), _padded(len(factors[0]), _LANES)
        ends = np.cumsum([*(_padded(side, GROUP_CELLS) for side in self.shape), _padded(max(self.shape), ROWS)])
        with run.allocate((cells // width, width), _FLOAT64, "the sums over the mask") as memory:
            memory[: ends[-1]] = 0
            *matrices, sums, _ = np.split(memory, ends)
            rows = [matrix[:side] for matrix, side in zip(matrices, self.shape, strict=True)]
            copied: dict[int, Values] = {}
            for mode in cycle(tree.mode_order):
                for other in other_modes(self.order, [mode]):
                    if copied.get(other) is not factors[other]:
                        rows[other][:, :columns], copied[other] = factors[other].T, factors[other]
                grouped = self._grouped[mode]
                others = [rows[other] for other in other_modes(self.order, [mode, grouped])] or [np.ones((1, width))]
                weights = reduce(lambda slow, fast: (slow[:, None] * fast).reshape(-1, width), others)
                _multiply(self._codes_for(mode), matrices[grouped], weights, sums, run)
                yield mode, sums[: self.shape[mode], :columns].T
                copied.pop(mode, None)

    def _codes_for(self, mode: int) -> Values:
        if mode not in self._codes:
            self._codes[mode] = subset_codes(self._marks, mode, self._grouped[mode])
        return self._codes[mode]


def _multiply(codes: Values, factor: Values, weights: Values, sums: Values, run: Run) -> None:
    """Each task has its own part of the result."""
    out = sums[: ROWS * len(codes)]
    out[...] = 0
    if codes.size * out.shape[1] < _TASK_ADDITIONS * _LANES // 4:
        add_marked(codes, factor, weights, out)
        return
    columns = min(out.shape[1], _MOST_TASK_COLUMNS)
    blocks = max(1, min(ceil_div(len(codes), 4), _TASK_ADDITIONS * _LANES // (codes[0].size * columns)))
    parts = (
        [slice(at, at + size) for at in range(0, n, size)]
        for n, size in ((len(codes), blocks), (out.shape[1], columns))
    )
    run.map(partial(_add_part, codes, factor, weights, out), list(product(*parts)), task_bytes=_TASK_BYTES)


def _add_part(codes: Values, factor: Values, weights: Values, out: Values, part: tuple[slice, slice]) -> None:
    blocks, columns = part
    add_marked(
        codes[blocks], factor[:, columns], weights[:, columns], out[ROWS * blocks.start : ROWS * blocks.stop, columns]
    )
