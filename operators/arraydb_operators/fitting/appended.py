"""Fitting a model again after slices were appended, from one read of the array and one of the new slices.

The earlier model was a best fit to the old slices, so their gradient is zero, and the new slices alone say in which
directions its factors will move. Each factor and its gradient on the new slices span a basis of at most twice the rank.
One pass compresses the array onto these bases, and the model is fitted to that small core. Its error on the array
follows exactly from norms.

The result is accepted only if the old slices prove to be unchanged and the model had little to gain. Otherwise it is
the start of an ordinary fit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isclose, prod, sqrt
from typing import Any, Generic, NamedTuple

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import Shape, slices, whole
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, Modes, other_modes, replaced
from ..arrays.materialise import materialise
from ..arrays.slicing import Sliced
from ..kernels.dense.products import multiply_mode
from ..runtime.run import Run
from ..tensors.dense.tensor import dense_tensor, in_memory
from ..tensors.tensor import Tensor
from ..tensors.ttm_order import chain_order
from .convergence import FLOAT64, Estimate, Fit, Fitted, M

_SMALL_GAIN = 100
"""In tolerances. What the bases leave out is of second order, and so is far less than a gain as small as this."""
_ERROR_DRIFT = 0.01
"""A recorded error may be wrong by 0.1%, and rounding the model to float32 adds to that."""


class Growth(NamedTuple):
    """An earlier fit, and the one mode along which its array has grown at the end."""

    model: Any
    mode: int
    sum_of_squares: float
    squared_error: float


@dataclass(frozen=True)
class FactorEquations(Generic[M]):
    """The normal equations for one factor, `system @ factor = right`, of a family that has a factor for each mode."""

    system: Callable[[M, int], Values]
    right: Callable[[Tensor, M, int, Run], Values]


@dataclass(frozen=True)
class AfterAppending(Generic[M]):
    growth: Callable[[Run], Growth | None]
    equations: FactorEquations[M]
    fit_from: Callable[[Sequence[Values], Shape | None], Fit[M]]
    """The ordinary fit from some factors: of the array or, given its shape, of a core in memory."""
    usual: Fit[M]
    tolerance: float

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[M]:
        growth = self.growth(run) if tensor.is_local_and_dense else None
        if growth is None or not (modes := _compressed_modes(tensor, growth, run)):
            return self.usual(tensor, sum_of_squares, run)
        own, mode = run.aside(), growth.mode
        added = range(growth.model.shape[mode], tensor.shape[mode])
        with (
            run.phase("new slices"),
            materialise(Sliced(tensor.array, replaced(whole(tensor.shape), mode, added)), own) as slices,
        ):
            new = dense_tensor(slices, own)
            rows, bases = self._from_new_slices(new, growth, own)
            new_squares, new_error = new.squared_norm(own, strict=False), new.distance(rows, own) ** 2
        start = _with_factor(growth.model, mode, np.hstack([growth.model.factors[mode], rows.factors[mode]]))
        if mode in modes:
            bases[mode] = _split_basis(start.factors[mode], added.start)
        if not isclose(growth.sum_of_squares + new_squares, sum_of_squares, rel_tol=1e-9):
            return self.fit_from(start.factors, None)(tensor, sum_of_squares, run)
        expected = (growth.squared_error + new_error) / sum_of_squares
        if sqrt(expected) < _SMALL_GAIN * self.tolerance / 10:
            # A difference of norms cannot show so small an error, and no sweep could gain more than the error.
            found = Estimate(tensor.distance(start, own) ** 2 / sum_of_squares, 0.0)
            fitted, is_final = Fitted(start, found), 1 - found.fit < _SMALL_GAIN * self.tolerance / 2
        else:
            with run.phase("compression"):
                fitted, before = self._on_bases(tensor, sum_of_squares, start, bases, own)
            is_unchanged = isclose(before.squared_error, expected, rel_tol=_ERROR_DRIFT)
            is_final = is_unchanged and fitted.estimate.fit - before.fit < _SMALL_GAIN * self.tolerance
        if not is_final:
            return self.fit_from(fitted.model.factors, None)(tensor, sum_of_squares, run)
        return Fitted(fitted.model, fitted.estimate, [fitted.estimate.fit], converged=True, lead_in=fitted.lead_in)

    def _from_new_slices(self, new: Tensor, growth: Growth, run: Run) -> tuple[Any, dict[int, Values]]:
        """The model of the new slices alone, and the basis of each of the other modes."""
        mode, equations = growth.mode, self.equations
        model = _with_factor(growth.model, mode, np.zeros((len(growth.model.factors[mode]), new.shape[mode])))
        inverse = np.linalg.pinv(equations.system(model, mode), 1e-13, hermitian=True)
        model = _with_factor(model, mode, inverse @ equations.right(new, model, mode, run))
        spanning = {n: [model.factors[n], equations.right(new, model, n, run)] for n in other_modes(new.order, [mode])}
        return model, {n: _basis(*rows) for n, rows in spanning.items()}

    def _on_bases(
        self, tensor: Tensor, sum_of_squares: float, start: Any, bases: dict[int, Values], run: Run
    ) -> tuple[Fitted[Any], Estimate]:
        """The best model within the bases, and the error of the start."""
        core = in_memory(_compressed(tensor.array, bases, run))
        inside = core.squared_norm(run, strict=False)

        def estimate(model: Any) -> Estimate:
            residual = sum_of_squares - inside + core.distance(model, run) ** 2
            return Estimate.of(residual, 2 * sum_of_squares, sum_of_squares, FLOAT64)

        small = _multiplied(start, {mode: basis.T for mode, basis in bases.items()})
        with run.reservation.hold(8 * core.cells, "the compressed array"):
            fitted = self.fit_from(small.factors, core.shape)(core, inside, run)
        lead_in = fitted.as_start().lead_in
        return Fitted(_multiplied(fitted.model, bases), estimate(fitted.model), lead_in=lead_in), estimate(small)


def _compressed_modes(tensor: Tensor, growth: Growth, run: Run) -> Modes:
    """The mode that has grown is left whole if there is room. There are none if no core is small enough."""
    for modes in other_modes(tensor.order, [growth.mode]), tuple(range(tensor.order)):
        pairs = enumerate(zip(tensor.shape, growth.model.factors, strict=True))
        cells = prod(min(side, 2 * len(factor)) if mode in modes else side for mode, (side, factor) in pairs)
        if 8 * cells <= run.spare_bytes // 4 and cells <= tensor.cells // 4:
            return modes
    return ()


def _compressed(array: ChunkedArray, bases: dict[int, Values], run: Run) -> Values:
    """The array times the bases, as a sum over its chunks. With little memory, a TTM chain may read them repeatedly."""
    core = np.zeros([len(bases[mode]) if mode in bases else side for mode, side in enumerate(array.shape)])
    widths, largest = {mode: len(basis) for mode, basis in bases.items()}, array.grid(run).largest

    def multiply(box: Box, values: Values) -> Values:
        for mode in chain_order(values.shape, widths):
            values = multiply_mode(np.ascontiguousarray(bases[mode][:, slices(box)[mode]]), values, mode)
        return values.copy()

    def add(box: Box, term: Values) -> None:
        core[tuple(slice(None) if mode in bases else part for mode, part in enumerate(slices(box)))] += term

    term_cells = prod(widths.get(mode, side) for mode, side in enumerate(largest))
    with run.reservation.hold(core.nbytes, "the compressed array"):
        array.scan(run, multiply, add, scratch_bytes=8 * (prod(largest) + 2 * term_cells), stage="Compressing")
    return core


def _basis(*rows: Values) -> Values:
    return np.ascontiguousarray(np.linalg.qr(np.vstack(rows).T).Q.T)


def _split_basis(factor: Values, old: int) -> Values:
    """A basis in which the old positions of a factor and the new ones can move apart."""
    is_old = np.arange(factor.shape[1]) < old
    return _basis(factor * is_old, factor * ~is_old)


def _with_factor(model: Any, mode: int, factor: Values) -> Any:
    return model.from_arrays(replaced(model.arrays, 1 + mode, factor))


def _multiplied(model: Any, matrices: dict[int, Values]) -> Any:
    leading, *factors = model.arrays
    return model.from_arrays([leading, *(f @ matrices[n] if n in matrices else f for n, f in enumerate(factors))])
