"""The passes of generalised CP over listed cells. Their cost is in proportion to the length of the list.

If the other cells are zeros, the loss must be Poisson's. A zero's loss is then the model's value, so the sum over all
cells comes from the factors alone, and each listed cell adds only what its own loss differs from that.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from arraydb_storage import SpillFile
from arraydb_storage.grid import ceil_div
from arraydb_storage.schema.values import Values

from ...kernels.cell_numbers import unravel
from ...kernels.losses.formulas import Formula
from ...kernels.losses.listed import add_sums, padded_rows, padded_zeros
from ...runtime.run import Run
from ..loss_pass import Domain, Exposure, LossPass, Sample, Totals
from ..weights import Weights
from .batches import Batch, Packed

_LEAST_TASK_CELLS, _MOST_TASKS = 40_000, 32


class _Piece(NamedTuple):
    page: Packed
    cells: slice


class ListedLossPass(LossPass):
    """Without an `exposure`, the cells that are not listed are holes. With one, the holes are listed as NaN."""

    is_listed = True

    def __init__(self, shape: tuple[int, ...], is_weighted: bool, exposure: Exposure | None) -> None:
        self._shape, self._is_weighted, self.exposure = shape, is_weighted, exposure
        self._pages: list[tuple[Packed, int]] = []
        self.visited = 0

    def add(self, batch: Batch, weights: Weights | None, spill: SpillFile, run: Run) -> None:
        positions, kind = unravel(batch[0], self._shape), np.int32 if max(self._shape) < 1 << 31 else np.int64
        own = [weights.at(positions)] if weights else []
        self._pages.append(
            (Packed([batch[1], *own, *(at.astype(kind) for at in positions)], spill, run), len(batch[1]))
        )
        self.visited += len(batch[1])

    def sums(
        self, formula: Formula, parameter: float, factors: Sequence[Values], against: Sequence[Values], run: Run
    ) -> tuple[float, list[Values]]:
        rows = list(map(padded_rows, factors))
        others = rows if against is factors else list(map(padded_rows, against))
        deviances, totals, width = list[float](), list[Values](), others[0].shape[1]

        def of_task(pieces: Sequence[_Piece]) -> tuple[float, list[Values]]:
            outs, deviance = [padded_zeros(side, width) for side in self._shape], 0.0
            for piece in pieces:
                run.check()
                with self._cells(piece, run) as cells:
                    deviance += add_sums(cells, rows, others, outs, formula, parameter, less_model=bool(self.exposure))
            return deviance, outs

        def add(_: object, found: tuple[float, list[Values]]) -> None:
            deviances.append(found[0])
            totals[:] = [
                np.add(total, part, out=total) for total, part in zip(totals, found[1], strict=False)
            ] or found[1]

        with run.reservation.declare(page.page for page, _ in self._pages):
            run.map(of_task, self._tasks(), add, task_bytes=max(1 << 18, 8 * width * sum(self._shape)))
        outs = [total.T[: len(against[0])] for total in totals]
        if not self.exposure or formula.derivative > 1:
            return sum(deviances), outs
        exposed = self.exposure(factors, run)
        return sum(deviances) + float(np.vdot(exposed[0], factors[0])), list(map(np.add, exposed, outs))

    def totals(self, domain: Domain, run: Run) -> Totals:
        parts, listed_weight = [], 0.0
        for page, count in self._pages:
            with self._cells(_Piece(page, slice(None)), run) as (values, weights, positions):
                parts.append(Totals.of(values, weights, domain, lambda at, own=positions: [each[at] for each in own]))  # type: ignore[misc]
                listed_weight += count if weights is None else float(weights.sum())
        found = Totals.merged(parts)
        if not self.exposure:
            return found
        whole = float(self.exposure([np.ones((1, side)) for side in self._shape], run)[0].sum())
        return found._replace(weight=whole - (listed_weight - found.weight))

    def sample(self, count: int, random: "np.random.Generator", run: Run) -> Sample:
        parts = []
        for page, _ in self._pages:
            with self._cells(_Piece(page, slice(None)), run) as (values, _, positions):
                chosen = (random.random(len(values)) < count / self.visited) & (values == values)
                parts.append([each[chosen] for each in (values, *positions)])
        picked, *places = map(np.concatenate, zip(*parts, strict=True))
        return Sample(places, picked)

    @contextmanager
    def _cells(self, piece: _Piece, run: Run) -> Iterator[tuple[Values, Values | None, tuple[Values, ...]]]:
        with piece.page.pin(run) as vectors:
            values, *rest = (each[piece.cells] for each in vectors)
            yield values, rest[0] if self._is_weighted else None, tuple(rest[self._is_weighted :])

    def _tasks(self) -> list[list[_Piece]]:
        """Each task has results of its own to clear and add, so it takes many more cells than those have rows."""
        most = min(_MOST_TASKS, self.visited // max(_LEAST_TASK_CELLS, 4 * sum(self._shape)))
        count = 1 << max(0, most.bit_length() - 1)
        size, tasks, before = ceil_div(max(1, self.visited), count), [list[_Piece]() for _ in range(count)], 0
        for page, length in self._pages:
            for task in range(before // size, ceil_div(before + length, size)):
                tasks[task].append(_Piece(page, slice(max(0, task * size - before), (task + 1) * size - before)))
            before += length
        return tasks


@contextmanager
def listed_loss_pass(
    batches: Iterator[Batch], shape: tuple[int, ...], weights: Weights | None, exposure: Exposure | None, run: Run
) -> Iterator[LossPass]:
    with SpillFile(run.reservation, run.spill_folder) as spill:
        cells = ListedLossPass(shape, bool(weights), exposure)
        for batch in batches:
            if len(batch[1]):
                cells.add(batch, weights, spill, run)
        yield cells
