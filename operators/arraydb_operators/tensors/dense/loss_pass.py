"""The passes of generalised CP over a dense array, which has NaN in its holes."""

from collections.abc import Callable, Sequence
from math import prod
from operator import getitem

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import shape_of, slices
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray
from ...arrays.picked_cells import one_from_each_range, picked_values
from ...kernels.cell_numbers import unravel
from ...kernels.losses.dense import chunk_sums, scratch_bytes
from ...kernels.losses.formulas import Formula
from ...runtime.run import Run
from ...runtime.threads import Out
from ..loss_pass import Domain, LossPass, Sample, Totals
from ..weights import Weights


class DenseLossPass(LossPass):
    is_listed = False

    def __init__(self, array: ChunkedArray, weights: Weights | None) -> None:
        self._array, self._weights, self.visited = array, weights, array.cells

    def sums(
        self, formula: Formula, parameter: float, factors: Sequence[Values], against: Sequence[Values], run: Run
    ) -> tuple[float, list[Values]]:
        deviances, outs = list[float](), [np.zeros(each.shape) for each in against]

        def of_chunk(box: Box, values: Values, weights: Values | None) -> tuple[float, list[Values]]:
            own = _columns(factors, box)
            others = own if against is factors else _columns(against, box)
            return chunk_sums(values, weights, own, others, formula, parameter)

        def add(box: Box, found: tuple[float, list[Values]]) -> None:
            deviances.append(found[0])
            for out, part in zip(_columns(outs, box), found[1], strict=True):
                out += part

        scratch = scratch_bytes(self._array.grid(run).largest, len(factors[0]) + len(against[0]))
        self._scan(of_chunk, add, scratch, run)
        return sum(deviances), outs

    def totals(self, domain: Domain, run: Run) -> Totals:
        def of_chunk(box: Box, values: Values, weights: Values | None) -> Totals:
            return Totals.of(values, weights, domain, lambda at: map(getitem, box, np.unravel_index(at, values.shape)))

        parts: list[Totals] = []
        self._scan(of_chunk, lambda _, part: parts.append(part), 12 * prod(self._array.grid(run).largest), run)
        return Totals.merged(parts)

    def sample(self, count: int, random: "np.random.Generator", run: Run) -> Sample:
        array = self._array
        positions = unravel(one_from_each_range(array.cells, min(count, array.cells), random), array.shape)
        known = ~np.isnan(values := picked_values(array, positions, run))
        return Sample([at[known] for at in positions], values[known])

    def _scan(
        self,
        function: Callable[[Box, Values, Values | None], Out],
        consume: Callable[[Box, Out], object],
        scratch: int,
        run: Run,
    ) -> None:
        """Weights that lie in memory can be sent to a cluster with the function."""
        weights = self._weights
        if weights is None:
            self._array.scan(run, lambda box, own: function(box, own, None), consume, scratch_bytes=scratch, pure=True)
        elif weights.is_held:
            held, modes = weights.values.reshape(weights.placed), weights.modes

            def with_held(box: Box, values: Values) -> Out:
                part = held[tuple([span if mode in modes else slice(None) for mode, span in enumerate(slices(box))])]
                return function(box, values, np.broadcast_to(part, shape_of(box)))

            self._array.scan(run, with_held, consume, scratch_bytes=scratch, pure=True)
        else:

            def with_lent(box: Box, values: Values) -> Out:
                with weights.everywhere.lend(box, run) as part:
                    return function(box, values, part)

            scratch += weights.array.footprint(prod(self._array.grid(run).largest), run)
            self._array.scan(run, with_lent, consume, scratch_bytes=scratch)


def _columns(matrices: Sequence[Values], box: Box) -> list[Values]:
    return [matrix[:, span.start : span.stop] for matrix, span in zip(matrices, box, strict=True)]
