"""A randomised, sequentially truncated HOSVD.

One pass sums some modes against random vectors. That leaves a small tensor whose other modes span what they span in
the array. A second pass multiplies by their bases, and leaves a small tensor for the summed modes.
"""

from dataclasses import dataclass

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..arrays.chunked import Modes, other_modes
from ..arrays.in_memory import MemoryArray
from ..fitting.convergence import Fitted, precisions
from ..runtime.run import Run
from ..tensors.dense.tensor import dense_tensor
from ..tensors.tensor import Tensor
from .hooi import estimate_of, orthonormal_start
from .hosvd import hosvd
from .model import TuckerModel


@dataclass(frozen=True)
class Sketch:
    ranks: Shape
    kept: Modes
    """The modes that are not summed, in the order to multiply them."""
    width: int
    """How many random sums are taken."""
    seed: int

    def start(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        """One pass, for a HOOI that updates the summed modes first. Their bases are left random."""
        with run.phase("sketch"):
            bases = self._bases(tensor, sum_of_squares, run)
        return orthonormal_start(bases)

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        """Make both passes, and return a whole model."""
        bases, dtype = self._bases(tensor, sum_of_squares, run), precisions(tensor, sum_of_squares)[0]
        summed = {mode: self.ranks[mode] for mode in other_modes(tensor.order, self.kept)}
        with tensor.ttm([(mode, bases[mode].astype(dtype)) for mode in self.kept], run) as rest:
            core, found = hosvd(rest, summed, run)
        for mode, basis in zip(summed, found, strict=True):
            bases[mode] = basis
        return Fitted(TuckerModel(core, bases), estimate_of(core, sum_of_squares, dtype))

    def _bases(self, tensor: Tensor, sum_of_squares: float, run: Run) -> list[Values]:
        random, kept = np.random.default_rng(self.seed), sorted(self.kept)
        dtype = precisions(tensor, sum_of_squares)[0]
        drawn = [
            (random.random((max(self.width, rank), side)) - 0.5) / np.sqrt(side)
            for side, rank in zip(tensor.shape, self.ranks, strict=True)
        ]
        with run.allocate((self.width, *(tensor.shape[mode] for mode in kept)), dtype, "the sketch") as sums:
            tensor.contract(tuple(kept), [run.device.put(vectors[: self.width], dtype) for vectors in drawn], sums, run)
            # Short modes first: they are cheap, and each leaves less noise for the next.
            kept.sort(key=tensor.shape.__getitem__)
            axes = {1 + sorted(kept).index(mode): self.ranks[mode] for mode in kept}
            found = dict(zip(kept, hosvd(dense_tensor(MemoryArray(sums), run), axes, run)[1], strict=True))
        return [found.get(mode, drawn[mode][:rank]) for mode, rank in enumerate(self.ranks)]
