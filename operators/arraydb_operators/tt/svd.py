"""TT-SVD (Oseledets, 2011): each core is the leading left singular vectors of what the earlier cores leave.

Only the first core reads the array, once for its basis and once for the remainder. A remainder that does not fit in
memory is spilled, and is then read in the same way.
"""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from arraydb_storage import LimitError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values, sum_of_squares

from ..arrays.materialise import load
from ..fitting.convergence import FLOAT64, Estimate, Fitted
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from ..tensors.truncation import Discard
from .cores import core_cells, core_of, feasible_ranks
from .model import TtModel

_ERROR_MARGIN = 0.999
"""The share of the error that truncation may use. The rest allows for rounding, also of the cores to float32."""
_RESOLVED = 1e-9
"""The least share of the squared norm that a difference of two squared norms gives accurately."""
_SPENT_SHARE, _WORTH_TRIMMING = 0.9, 0.9
"""Trimming plans to use this much of the error that is left, and is done if the model would shrink to this share."""


@dataclass(frozen=True)
class TtSvd:
    ranks: Shape | None
    error: float = 0.0
    """Without ranks, the largest relative error."""

    def __call__(self, tensor: Tensor, squares: float, run: Run) -> Fitted[TtModel]:
        with run.phase("tt_svd"), ExitStack() as held:
            first, remainder = self._step(tensor, [], saved := _saved_cores(run), squares, held, run)
            model = TtModel(self._completed(remainder, [first], saved, squares, run))
            if self.error:
                model = self._trimmed(model, remainder, squares, run.aside())
        estimate = estimate_of(model.cores[-1], squares)
        if self.error:
            estimate = self._verified(tensor, model, estimate, squares, run)
        return Fitted(model, estimate, converged=True)

    def _step(
        self, tensor: Tensor, earlier: list[Values], saved: list[Values], squares: float, held: ExitStack, run: Run
    ) -> tuple[Values, Tensor]:
        """The next core, and the remainder that it leaves, which lasts as long as `held`."""
        bond = len(earlier)
        run.report("TT-SVD", bond, bond + tensor.order - 1)
        rank, rows = self.ranks[bond] if self.ranks else None, tensor.shape[0]
        if bond < len(saved):
            basis = np.ascontiguousarray(saved[bond].reshape(rows, -1).T)
        elif rank == rows:
            basis = np.eye(rows)
        else:
            basis = tensor.leading_basis(0, run, rank, discard=self._discard(tensor, bond, squares, run))
        core = core_of(basis, earlier[-1].shape[2] if earlier else 1)
        if bond >= len(saved) and run.checkpoint and run.checkpoint.due:
            run.checkpoint.save("tt_svd", {}, [*earlier, core])
        if rank == rows:
            return core, tensor
        # Half the room stays free for the next Gram matrix and remainder.
        return core, held.enter_context(tensor.ttm([(0, basis)], run, run.spare_bytes // 2))

    def _completed(
        self, remainder: Tensor, cores: list[Values], saved: list[Values], squares: float, run: Run
    ) -> list[Values]:
        """All the cores, given the first ones and their remainder."""
        with ExitStack() as model, ExitStack() as held:
            while remainder.order > 2:
                with ExitStack() as earlier:
                    earlier.enter_context(held.pop_all())
                    merged = earlier.enter_context(remainder.first_modes_merged(run))
                    core, remainder = self._step(merged, cores, saved, squares, held, run)
                    if remainder is merged:
                        held.enter_context(earlier.pop_all())
                # Only a model of given ranks was counted before the fit began.
                model.enter_context(run.reservation.hold(0 if self.ranks else core.nbytes, "the cores"))
                cores = [*cores, core]
            with load(remainder.array, run, "the last core") as last:
                return [*cores, np.array(last, np.float64, order="C")[:, :, None]]

    def _trimmed(self, model: TtModel, remainder: Tensor, squares: float, run: Run) -> TtModel:
        """Lower the ranks with the error that is left over, by a TT-SVD of the first remainder.

        A bond that is held to its equal share may keep vectors that the later bonds make useless.
        """
        allowed = (_ERROR_MARGIN * self.error) ** 2
        left_over = (allowed - estimate_of(model.cores[-1], squares).squared_error) * squares
        if left_over <= _RESOLVED * squares or remainder.order < 3:
            return model
        spectra = model.singular_values()
        candidates = np.sort(np.concatenate([values[1:] for values in spectra]))
        cut = candidates[np.cumsum(candidates**2) <= _SPENT_SHARE * left_over].max(initial=-1.0)
        ranks = feasible_ranks(tuple(1 + int((values[1:] > cut).sum()) for values in spectra), model.shape)
        if core_cells(ranks, model.shape) > _WORTH_TRIMMING * core_cells(model.ranks, model.shape):
            return model
        turn, *others = TtSvd(ranks)(remainder, squares, run).model.cores
        fits = estimate_of(others[-1], squares).squared_error <= allowed
        return TtModel([model.cores[0] @ turn[0], *others]) if fits else model

    def _discard(self, remainder: Tensor, bond: int, squares: float, run: Run) -> Discard:
        """An equal part of the squared error that the earlier bonds have not used.

        The noise that one bond drops is gone for the later ones too, so a bond may use more than its part on noise.
        """
        allowed, bonds_left = (_ERROR_MARGIN * self.error) ** 2 * squares, remainder.order - 1
        if allowed <= _RESOLVED * squares:
            return Discard(allowed / (bond + bonds_left))
        left = max(0.0, allowed - (squares - remainder.squared_norm(run, strict=False))) if bond else allowed
        return Discard(left / bonds_left, left)

    def _verified(self, tensor: Tensor, model: TtModel, estimate: Estimate, squares: float, run: Run) -> Estimate:
        """A small error is lost in a difference of norms, so one more pass measures it cell by cell."""
        if estimate.squared_error < _RESOLVED * tensor.rounding_growth:
            estimate = Estimate(tensor.distance(model, run) ** 2 / (squares or 1.0), 0.0)
        if (reached := estimate.squared_error**0.5) > self.error:
            raise LimitError(
                f"rounding errors keep the model at an error of {reached:.2g}, above the {self.error:g} that was asked "
                "for; ask for a larger error, or raise memory_limit, which allows a more precise method"
            )
        return estimate


def _saved_cores(run: Run) -> list[Values]:
    if (saved := run.restore("tt_svd")) is None:
        return []
    run.resumed(f"after core {len(saved[1])}")
    return saved[1]


def estimate_of(centre: Values, squares: float) -> Estimate:
    """The error of an orthogonal projection of the array, given the one core of it that is not orthonormal."""
    return Estimate.of(squares - sum_of_squares(centre), 4 * squares, squares, FLOAT64)
