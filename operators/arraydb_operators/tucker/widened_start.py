"""A start for HOOI on sparse data: a few sweeps at larger ranks, whose core is then truncated.

A cluster that one sweep leaves out of a basis is invisible to the next, so spare directions must catch it at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from arraydb_storage.grid import Shape

from ..fitting.convergence import Fitted, Stopping, fixed
from ..runtime.run import Run
from ..tensors.dense.tensor import in_memory
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .hooi import Hooi, orthonormal_start
from .hosvd import hosvd
from .model import TuckerModel

WIDE_SWEEPS = 2


@dataclass(frozen=True)
class Widened:
    tree_for: Callable[[Shape], Node]
    ranks: Shape
    widths: Shape
    seed: int
    extra_bytes: int

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        random = np.random.default_rng(self.seed)
        with run.phase("start"), run.reservation.hold(self.extra_bytes, "the spare directions"):
            start = orthonormal_start([random.random(size) for size in zip(self.widths, tensor.shape, strict=True)])
            swept = Hooi(self.tree_for, fixed(start), Stopping(0, WIDE_SWEEPS))(tensor, sum_of_squares, run.aside())
            wide = swept.model
            bases = hosvd(in_memory(wide.core), dict(enumerate(self.ranks)), run)[1]
            narrow = orthonormal_start([basis @ factor for basis, factor in zip(bases, wide.factors, strict=True)])
            return Fitted(narrow.model, lead_in=swept.history)
