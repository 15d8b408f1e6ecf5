"""Runs the two phases of 2PCP. They give no exact fit, so the result must be scored against the tensor or polished."""

from dataclasses import dataclass

import numpy as np

from arraydb_storage import SpillFile
from arraydb_storage.schema.values import Values

from ..cp.model import CpModel
from ..fitting.convergence import Fit, Fitted
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .data_units import Blocks, Units
from .phase_one import PhaseOne
from .phase_two import PhaseTwo, Refinement


@dataclass(frozen=True)
class TwoPhase:
    blocks: Blocks
    one: PhaseOne
    two: PhaseTwo
    start: Fit[CpModel] | None
    """The start of phase 2. By default that starts from the block with the largest norm."""
    seed: int

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        with SpillFile(run.reservation, run.spill_folder) as spill:
            units = Units(self.blocks, spill)
            with run.phase("phase_1"):
                energies = self.one(tensor, units, run)
            history: list[float] = []
            with run.reservation.hold(self.blocks.product_bytes, "the blocks' R x R matrices"):
                refinement, swaps = Refinement(units), 0
                if saved := run.restore("refinement"):
                    (history, swaps), factors = saved
                    run.resumed(f"after virtual iteration {len(history)}")
                elif self.start:
                    model = self.start(tensor, sum_of_squares, run.aside()).model.normalised()
                    # On the scale of the data, or else the partitions that are updated first would dwarf the rest.
                    factors = [f * (sum_of_squares / model.rank) ** (0.5 / tensor.order) for f in model.factors]
                else:
                    refinement.stitch(
                        tuple(map(int, np.unravel_index(energies.argmax(), energies.shape))), run.reservation
                    )
                    factors = self._revived(units.factors(run.reservation))
                refinement.start_from(factors, run.reservation)
                factors, converged = self.two(refinement, sum_of_squares or 1.0, history, swaps, run)
        return Fitted(CpModel(np.ones(self.blocks.rank), factors), history=history, converged=converged)

    def _revived(self, factors: list[Values]) -> list[Values]:
        """Add a little noise, since a component that the strongest block lacks would otherwise stay zero."""
        random = np.random.default_rng(self.seed)
        return [
            factor + 1e-3 * np.sqrt(np.mean(factor**2)) * random.standard_normal(factor.shape) for factor in factors
        ]
