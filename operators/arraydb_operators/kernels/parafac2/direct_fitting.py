"""Many sweeps of the direct fitting of PARAFAC2 (Kiers, ten Berge and Bro, 1999) in one call, with momentum.

The model of slice k is P H' D C, where P has orthonormal columns and D is the diagonal matrix of column k of A. The
slice is given as F V, where F is L x L, and V is an orthonormal basis that all slices share. A sweep finds each P by a
Procrustes problem, and then updates A, H and C by least squares.

The three factors lie side by side in one matrix of R rows, each with zeros up to a whole number of lanes.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import (
    Array,
    Value,
    Variable,
    constant,
    fma,
    kernel,
    loop,
    maximum,
    reduce_lanes,
    repeat_while,
    require,
    select,
    when,
)
from .jacobi import orthogonalise
from .lanes import Matrices, lane_count, multiply, padded, zeros

FREE, NON_NEGATIVE, FIXED = range(3)
"""How a factor is updated."""
_HALS_ROUNDS, _CHECKED_SWEEPS = 4, 4
_DAMPING = 1e-13


class Work(NamedTuple):
    """The scratch memory of a run. It is kept from call to call, since it also holds the state of the momentum."""

    trial: Any
    before: Any
    right: Any
    """The right-hand sides of the normal equations, laid out like the factors."""
    rotations: Any
    """The right singular vectors of each Procrustes problem, from which the next sweep starts."""
    projections: Any
    projected: Any
    """For each slice, P' F V C'."""
    matrices: Any
    coordinates: Any
    grams: Any
    """Those of A, H and C, and then the matrix of the normal equations and its inverse."""
    slice_errors: Any
    """Each slice's squared error after the last update of A, less its squared norm."""
    progress: Any
    """The error, the sweeps since the momentum was reset, and the error at the last check of convergence."""


def work_space(roots: Values, factors: Values) -> Work:
    (blocks, side, _, lanes), rank = roots.shape, len(factors)
    rotations = np.zeros((blocks, rank, rank, lanes))
    rotations[:, range(rank), range(rank)] = 1
    return Work(
        *(factors.copy(), factors.copy(), np.zeros_like(factors), rotations),
        *(np.empty((blocks, side, rank, lanes)), np.empty_like(rotations), np.empty((4, side, side, lanes))),
        *(np.empty((rank, side)), np.empty((5, rank, rank)), np.zeros(blocks * lanes), np.array([np.inf, 0, np.inf])),
    )


def side_by_side(*factors: Values) -> Values:
    """The factors in the kernel's layout."""
    out, start = np.zeros((len(factors[0]), sum(padded(each.shape[1]) for each in factors))), 0
    for each in factors:
        out[:, start : start + each.shape[1]] = each
        start += padded(each.shape[1])
    return out


@kernel
def direct_sweeps(
    roots: Array,
    basis: Array,
    factors: Array,
    work: tuple[Array, ...],
    updates: Array,
    sum_of_squares: Value,
    tolerance: Value,
    most: Value,
) -> Value:
    """Improve `factors` until a sweep gains less than the share `tolerance` of the squared error, or for `most` sweeps.

    Returns the number of sweeps, negated if they did not converge. `updates` says how each factor is updated.
    """
    own = Work(*work)
    sweep, progress = _Sweep(roots, basis, own, updates), own.progress
    require(factors.has_shape(*own.trial.shape), "the factors have the wrong shape")
    done, converged = Variable(0), Variable(False)
    for _ in repeat_while(lambda: (done < most) & ~converged):  # noqa: B023
        streak = progress[1]
        step = maximum(streak - 1, 0.0) / (streak + 2)
        for row, column in sweep.vectors():
            now = factors.at(row, column).load(lane_count())
            own.trial.at(row, column).store(fma(step, now - own.before.at(row, column).load(lane_count()), now))
        error = sum_of_squares + sweep.run()
        is_accepted = (error <= progress[0]) | ((step == 0) & (error == error))
        with when(is_accepted):
            for row, column in sweep.vectors():
                own.before.at(row, column).store(factors.at(row, column).load(lane_count()))
                factors.at(row, column).store(own.trial.at(row, column).load(lane_count()))
            progress[0] = error
        progress[1] = select(is_accepted, streak + 1, 0.0)
        done += 1
        with when(done % _CHECKED_SWEEPS == 0):
            least_gain = _CHECKED_SWEEPS * tolerance * progress[0] + 1e-15 * sum_of_squares
            converged.set(progress[2] - progress[0] <= least_gain)
            progress[2] = progress[0]
    return select(converged, done, -done)


class _Sweep:
    """One sweep on `work.trial`. The modes 0, 1 and 2 are those of A, H and C."""

    def __init__(self, roots: Array, basis: Array, work: Work, updates: Array) -> None:
        self.roots, self.basis, self.work, self.updates = roots, basis, work, updates
        self.blocks, self.side = blocks, side = roots.shape[:2]
        self.rank, lanes = work.trial.shape[0], lane_count()
        rank, count = self.rank, blocks * lanes
        shared = count + (rank + lanes - 1) // lanes * lanes
        self.edges = [constant(0), count, shared, shared + basis.shape[1]]
        shapes = [
            *((each, (rank, self.edges[3])) for each in (work.trial, work.before, work.right)),
            *((each, (blocks, rank, rank, lanes)) for each in (work.rotations, work.projected)),
            (roots, (blocks, side, side, lanes)),
            (work.projections, (blocks, side, rank, lanes)),
            (work.matrices, (4, side, side, lanes)),
            (work.coordinates, (rank, side)),
            (work.grams, (5, rank, rank)),
            (work.slice_errors, (count,)),
            (work.progress, (3,)),
            (updates, (3,)),
        ]
        agree = (rank <= side) & (basis.shape[0] == side) & (basis.shape[1] % lanes == 0)
        for array, shape in shapes:
            agree &= array.has_shape(*shape)
        require(agree, "the slices, their basis and the work space have different shapes")

    def vectors(self) -> Iterator[tuple[Value, Value]]:
        for row in loop(self.rank):
            for column in loop(0, self.edges[3], lane_count()):
                yield row, column

    def run(self) -> Value:
        """Returns the squared error afterwards, less the slices' squared norm."""
        work = self.work
        self._clip_trial()
        self._fill_gram(1)
        self._fill_gram(2)
        for row in loop(self.rank):
            for at in loop(self.side):
                total = Variable(zeros())
                for column in self._columns(2):
                    total.set(fma(self._factor(row, column), self._basis(at, column), total))
                work.coordinates[row, at] = reduce_lanes(total.get())
        for block in loop(self.blocks):
            self._project(block)
        self._right_of_a()
        error = Variable(self._update(0))
        with when(self.updates[1] != FIXED):
            self._right_of_h()
            error.set(self._update(1))
        with when(self.updates[2] != FIXED):
            self._right_of_c()
            error.set(self._update(2))
        return error.get()

    def _columns(self, mode: int) -> Iterator[Value]:
        return loop(self.edges[mode], self.edges[mode + 1], lane_count())

    def _factor(self, row: Value, column: Value) -> Value:
        entries: Value = self.work.trial.at(row, column).load(lane_count())
        return entries

    def _basis(self, row: Value, column: Value) -> Value:
        return self.basis.at(row, column - self.edges[2]).load(lane_count())

    def _h(self, component: Value, column: Value) -> Value:
        entry: Value = self.work.trial[component, self.edges[1] + column]
        return entry

    def _clip_trial(self) -> None:
        for mode in 0, 2:
            with when(self.updates[mode] == NON_NEGATIVE):
                for row in loop(self.rank):
                    for column in self._columns(mode):
                        self.work.trial.at(row, column).store(maximum(self._factor(row, column), 0.0))

    def _fill_gram(self, mode: int) -> None:
        for row in loop(self.rank):
            for other in loop(row + 1):
                total = Variable(zeros())
                for column in self._columns(mode):
                    total.set(fma(self._factor(row, column), self._factor(other, column), total))
                self.work.grams[mode, row, other] = self.work.grams[mode, other, row] = reduce_lanes(total.get())

    def _project(self, block: Value) -> None:
        """P is the orthonormal matrix nearest to F V C' D H."""
        work, rank, side = self.work, self.rank, self.side
        root, rotation = Matrices(self.roots.part(block)), Matrices(work.rotations.part(block))
        loaded, mixed, columns = (Matrices(work.matrices.part(at)) for at in range(3))
        projection = Matrices(work.projections.part(block))

        def scale_and_store(row: Value, column: Value, entry: Value) -> None:
            mixed.set(row, column, entry * self._factor(row, block * lane_count()))

        multiply(loaded.set, root, lambda at, component: work.coordinates[component, at], (side, side, rank))
        multiply(scale_and_store, self._h, rotation, (rank, rank, rank))
        multiply(columns.set, loaded, mixed, (side, rank, rank))
        orthogonalise(columns, rotation, side, rank)
        multiply(projection.set, columns, rotation.transposed, (side, rank, rank))
        multiply(Matrices(work.projected.part(block)).set, projection.transposed, loaded, (rank, side, rank))

    def _right_of_a(self) -> None:
        for block in loop(self.blocks):
            projected = Matrices(self.work.projected.part(block))
            for component in loop(self.rank):
                total = Variable(zeros())
                for at in loop(self.rank):
                    total.set(fma(self._h(component, at), projected(at, component), total))
                self.work.right.at(component, block * lane_count()).store(total.get())

    def _right_of_h(self) -> None:
        for component in loop(self.rank):
            for at in loop(self.rank):
                total = Variable(zeros())
                for block in loop(self.blocks):
                    projected = Matrices(self.work.projected.part(block))
                    total.set(fma(self._factor(component, block * lane_count()), projected(at, component), total))
                self.work.right[component, self.edges[1] + at] = reduce_lanes(total.get())

    def _right_of_c(self) -> None:
        """The sum of D H P' F V over the slices."""
        work, rank, side = self.work, self.rank, self.side
        profiles, part, sums = (Matrices(work.matrices.part(at)) for at in (0, 1, 3))
        for block in loop(self.blocks):
            multiply(profiles.set, self._h, Matrices(work.projections.part(block)).transposed, (rank, rank, side))
            multiply(part.set, profiles, Matrices(self.roots.part(block)), (rank, side, side))
            for component in loop(rank):
                amounts = self._factor(component, block * lane_count())
                for at in loop(side):
                    sums.set(
                        component, at, fma(amounts, part(component, at), select(block > 0, sums(component, at), 0))
                    )
        for component in loop(rank):
            for at in loop(side):
                work.coordinates[component, at] = reduce_lanes(sums(component, at))
            for column in self._columns(2):
                total = Variable(zeros())
                for at in loop(side):
                    total.set(fma(work.coordinates[component, at], self._basis(at, column), total))
                work.right.at(component, column).store(total.get())

    def _update(self, mode: int) -> Value:
        """Solve one factor's normal equations. Returns the squared error, less the slices' squared norm."""
        work, rank, lanes = self.work, self.rank, lane_count()
        system, inverse, (one, other) = work.grams.part(3), work.grams.part(4), {0, 1, 2} - {mode}
        for row in loop(rank):
            for column in loop(rank):
                system[row, column] = work.grams[one, row, column] * work.grams[other, row, column]
        _invert(system, inverse)
        error, excesses = Variable(zeros()), work.matrices.part(0, 0)
        for column in self._columns(mode):

            def excess(row: Value, column: Value = column) -> Value:
                total = Variable(-work.right.at(row, column).load(lanes))
                for at in loop(rank):
                    total.set(fma(system[row, at], self._factor(at, column), total))
                return total.get()

            with when(self.updates[mode] == FREE):
                for row in loop(rank):
                    excesses.at(row).store(excess(row))
                for row in loop(rank):
                    entries = Variable(self._factor(row, column))
                    for at in loop(rank):
                        entries.set(fma(-inverse[row, at], excesses.at(at).load(lanes), entries))
                    work.trial.at(row, column).store(entries.get())
            with when(self.updates[mode] == NON_NEGATIVE):
                for _ in loop(_HALS_ROUNDS):
                    for row in loop(rank):
                        scale = select(system[row, row] > 0, 1 / system[row, row], 0.0)
                        work.trial.at(row, column).store(maximum(self._factor(row, column) - scale * excess(row), 0.0))
            own = Variable(zeros())
            for row in loop(rank):
                own.set(fma(self._factor(row, column), excess(row) - work.right.at(row, column).load(lanes), own))
            error += own
            if mode == 0:
                work.slice_errors.at(column).store(own.get())
        if mode < 2:
            self._fill_gram(mode)
        return reduce_lanes(error.get())


def _invert(system: Array, inverse: Array) -> None:
    """By Gauss-Jordan elimination, after a trace of damping, which a positive semidefinite matrix may need."""
    rank = system.shape[0]
    for row in loop(rank):
        for column in loop(rank):
            inverse[row, column] = system[row, column]
        inverse[row, row] = select(system[row, row] > 0, system[row, row] * (1 + _DAMPING), 1.0)
    for pivot in loop(rank):
        scale = 1 / inverse[pivot, pivot]
        inverse[pivot, pivot] = 1.0
        for column in loop(rank):
            inverse[pivot, column] = inverse[pivot, column] * scale
        for row in loop(rank):
            with when(row != pivot):
                multiple = inverse[row, pivot]
                inverse[row, pivot] = 0.0
                for column in loop(rank):
                    inverse[row, column] = inverse[row, column] - multiple * inverse[pivot, column]
