"""Phase 2: least-squares updates of one factor partition at a time, against the blocks' models instead of the array.

With U a block's sub-factors and A the partitions that it touches, the partition A of mode i solves S A = T, where
    T = the sum over the slab's blocks of (the product over the other modes of A U') U
    S = the sum over the slab's blocks of (the product over the other modes of A A')
and products are element-wise. Matrices are R x I here, the transposes of the paper's.
"""

from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from arraydb_storage import BufferPool, Reservation
from arraydb_storage.grid import Key
from arraydb_storage.schema.values import Values

from ..fitting.convergence import Stopping
from ..kernels.least_squares import others, solve
from ..runtime.run import Run
from .data_units import Units
from .schedules import Unit


class Refinement:
    """The R x R matrices that stay in memory, so that an update needs one unit alone."""

    def __init__(self, units: Units) -> None:
        self.units, partitions, rank = units, units.blocks.partitions, units.blocks.rank
        self._overlaps = np.zeros((len(partitions), *partitions, rank, rank))
        self._grams = [np.zeros((count, rank, rank)) for count in partitions]

    def update(self, unit: Unit, reservation: Reservation) -> None:
        mode, rank = unit[0], self.units.blocks.rank
        mix = others(list(self._slab(unit)), mode).reshape(-1, rank, rank)
        system = others([grams.sum(axis=0) for grams in self._grams], mode)
        with self.units.pin(unit, reservation) as stack:
            right = mix.swapaxes(0, 1).reshape(rank, -1) @ stack[1:].reshape(-1, stack.shape[2])
            self._place(unit, stack, solve(system, right))

    def start_from(self, factors: list[Values], reservation: Reservation) -> None:
        for unit in self.units.pages:
            span = self.units.blocks.grid.spans[unit[0]][unit[1]]
            with self.units.pin(unit, reservation) as stack:
                self._place(unit, stack, factors[unit[0]][:, span.start : span.stop])

    def stitch(self, anchor: Key, reservation: Reservation) -> None:
        """Start from one block's sub-factors. Partitions that are still zero add nothing to T and S, so one round of
        updates carries its components across the grid, with their order and scale."""
        for unit in enumerate(anchor):
            with self.units.pin(unit, reservation) as stack:
                self._place(unit, stack, stack[self.units.blocks.slot(anchor, unit[0])])
        for unit in self.units.pages:
            self.update(unit, reservation)

    def gain(self) -> float:
        """2 <blocks' models, model> - |model|^2: what the model takes off the squared error."""
        return float(
            2 * others(list(self._overlaps)).sum() - others([grams.sum(axis=0) for grams in self._grams]).sum()
        )

    def _slab(self, unit: Unit) -> Values:
        return np.moveaxis(self._overlaps, 1 + unit[0], 0)[unit[1]]  # type: ignore[no-any-return]

    def _place(self, unit: Unit, stack: Values, partition: Values) -> None:
        stack[0] = partition
        products, overlaps = stack[0] @ stack.mT, self._slab(unit)[unit[0]]
        self._grams[unit[0]][unit[1]], overlaps[...] = products[0], products[1:].reshape(overlaps.shape)


@dataclass(frozen=True)
class PhaseTwo:
    schedule: list[Unit]
    buffer: int
    """The size of the buffer for the units, in bytes."""
    policy: str
    stopping: Stopping

    def __call__(
        self, refinement: Refinement, sum_of_squares: float, history: list[float], swaps: int, run: Run
    ) -> tuple[list[Values], bool]:
        """Go on after the virtual iterations in `history`. Returns the factors, and whether they converged."""
        units, stopping = refinement.units, self.stopping
        run.reservation.flush(units.pages.values())
        with run.reservation.hold(self.buffer, "the buffer of phase 2"), run.phase("phase_2") as stats:
            buffer = BufferPool(self.buffer).reserve(self.policy)
            counters, counters.evictions = buffer.counters, swaps
            at = len(history) * len(units.pages) % len(self.schedule)
            schedule = self.schedule[at:] + self.schedule[:at]
            updates, waiting = cycle(schedule), set(units.pages)
            before, converged = history[-1] if history else None, False
            with buffer.declare((units.pages[unit] for unit in schedule), cyclic=True):
                while len(history) < stopping.max_iter and not converged:
                    for unit in islice(updates, len(units.pages)):
                        refinement.update(unit, buffer)
                        waiting.discard(unit)
                    history.append(fit := 1 - max(0.0, 1 - refinement.gain() / sum_of_squares) ** 0.5)
                    run.report("Phase 2", len(history), stopping.max_iter, f"fit ~{fit:.6f}")
                    # Progress is judged only over a span in which every unit was updated.
                    if not waiting:
                        converged = before is not None and abs(fit - before) < stopping.tol
                        before, waiting = fit, set(units.pages)
                        if run.checkpoint and run.checkpoint.due and not converged:
                            run.checkpoint.save("refinement", [history, counters.evictions], units.factors(buffer))
            stats |= {
                "swaps": counters.evictions,
                "bytes_read": counters.bytes_read,
                "bytes_spilled": counters.bytes_spilled,
            }
            run.stats |= {"swaps": counters.evictions, "virtual_iterations": len(history)}
            run.reservation.counters.bytes_read += counters.bytes_read
            run.reservation.counters.bytes_spilled += counters.bytes_spilled
            return units.factors(buffer), converged
