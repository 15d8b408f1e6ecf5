"""Profiles that are non-negative, by the alternating direction method of multipliers (ADMM).

There are two copies of the profiles, one non-negative and one with the shared cross products, and multipliers that
drive them together, as in Roald and others (2022). The non-negative copy is the one that is returned.
"""

from dataclasses import replace

import numpy as np

from arraydb_storage.schema.values import Values

from ..fitting.constraints import Constraint
from ..kernels.parafac2.lanes import lane_count
from ..kernels.parafac2.nonnegative_profiles import update_profiles
from ..runtime.run import Run
from .compression import Compression, inverse_roots
from .model import Parafac2Model

_CHECKED_STEPS, _HALS_ROUNDS = 5, 3
_CLOSE, _COUPLED = 1e-8, 1e-20
"""Squared relative distances between the two copies: while the fit goes on, and in the final model."""
_MOST_COUPLING_STEPS = 2000


class _Copies:
    """The non-negative profiles, and those plus the multipliers, from which the other copy follows."""

    def __init__(self, model: Parafac2Model) -> None:
        self.profiles, self.shifted, self.mixing = model.profiles.copy(), model.profiles.copy(), model.mixing
        self._work = np.empty((4, model.rank, lane_count()))

    def step(self, rows: Values, loadings: Values, systems: Values, penalties: Values, carried: float = 1.0) -> float:
        """Update both copies and the multipliers. Returns the squared relative distance between the copies."""
        grams = self.shifted @ self.shifted.mT
        to_orthonormal = inverse_roots(self.mixing.T @ grams @ self.mixing, 1e-15)[0] @ self.mixing.T
        shares = penalties * grams.any((1, 2))
        self.mixing = np.tensordot(shares / (shares.sum() or 1), grams @ to_orthonormal.mT, 1)
        systems = systems + penalties[:, None, None] * np.eye(len(self.mixing))
        equations = self.mixing @ to_orthonormal, loadings, systems, penalties
        gap: float = update_profiles(rows, self.shifted, self.profiles, equations, carried, self._work)
        return gap / (len(rows) * float(np.vdot(self.mixing, self.mixing)) or 1)


class NonNegativeFit:
    """It keeps its multipliers from one compression to the next."""

    def __init__(self, start: Parafac2Model, of_amounts: Constraint, of_shared: Constraint) -> None:
        """Each component's size is moved to its profiles, so that one penalty suits all the components."""
        sizes = [np.linalg.norm(each, axis=1, keepdims=True) + 1e-300 for each in (start.scaled_amounts, start.shared)]
        self._amounts, self._shared = start.scaled_amounts / sizes[0], start.shared / sizes[1]
        self._scale = float((sizes[0] * sizes[1] * np.sqrt(start.cross_products.diagonal())[:, None]).max()) or 1.0
        self._copies = _Copies(replace(start, profiles=start.profiles * (sizes[0] * sizes[1] / self._scale)))
        self._constraints, self._roles = (of_amounts, of_shared), start.roles
        energies = np.mean(self._amounts**2, axis=0)
        self._penalties = np.maximum(energies, 1e-6 * energies.mean() + 1e-100)

    def improve(self, compression: Compression, tolerance: float, most: int, run: Run) -> Parafac2Model:
        """Take steps until the copies are close, and the squared error changes by less than the share `tolerance`."""
        rows, basis, copies, (of_amounts, of_shared) = (
            compression.rows,
            compression.basis,
            self._copies,
            self._constraints,
        )
        amounts, shared, before, carried = self._amounts.copy(), self._shared, np.inf, 1.0
        for step in range(1, most + 1):
            run.check()
            coordinates, shared_gram, outer = shared @ basis.T / self._scale, shared @ shared.T, _outer(amounts)
            gap = copies.step(rows, amounts.T[:, :, None] * coordinates, outer * shared_gram, self._penalties, carried)
            grams, products = copies.profiles @ copies.profiles.mT, copies.profiles @ rows.mT
            _improve_amounts(amounts, grams * shared_gram, np.vecdot(products, coordinates), of_amounts)
            system, right = (
                (_outer(amounts) * grams).sum(0),
                np.einsum("rk,krl->rl", amounts, products) @ basis / self._scale,
            )
            shared, carried = of_shared.improve(system, right, shared, _HALS_ROUNDS), 1.0
            if step % _CHECKED_STEPS == 0:
                error = 1 + np.vdot(system @ shared - 2 * right, shared) * (self._scale / compression.norm) ** 2
                is_steady, before = abs(before - error) < _CHECKED_STEPS * tolerance * error + 1e-14, error
                if is_steady and gap < _CLOSE:
                    break
                if is_steady:  # Only the distance between the copies is left, which a higher penalty closes sooner.
                    self._penalties, carried = 2 * self._penalties, 0.5
        self._amounts, self._shared = amounts, shared
        return Parafac2Model(np.full(len(shared), self._scale), amounts, copies.profiles.copy(), shared, self._roles)


def _outer(amounts: Values) -> Values:
    return np.asarray(amounts.T[:, :, None] * amounts.T[:, None])


def _improve_amounts(amounts: Values, systems: Values, right: Values, constraint: Constraint) -> None:
    """One round of coordinate descent on each slice's normal equations."""
    for component, row in enumerate(amounts):
        excess = np.vecdot(systems[:, component], amounts.T) - right[:, component]
        row[:] = constraint.project(row - excess / (systems[:, component, component] + 1e-30))


def coupled(model: Parafac2Model, run: Run) -> Parafac2Model:
    """The model with nearby non-negative profiles whose cross products are the same in every slice."""
    copies, count, rank = _Copies(model), len(model.profiles), model.rank
    no_data = model.profiles[:, :0], np.empty((count, rank, 0)), np.zeros((count, rank, rank)), np.ones(count)
    for _ in range(_MOST_COUPLING_STEPS):
        run.check()
        if copies.step(*no_data) < _COUPLED:
            break
    return replace(model, profiles=copies.profiles)


def mostly_positive(model: Parafac2Model, *, amounts_are_free: bool, shared_is_free: bool) -> Parafac2Model:
    """The model with each profile's sign changed, where another factor can make up for that, to be mostly positive."""
    leanings, amounts, shared = np.vecdot(model.profiles, np.abs(model.profiles)), model.amounts, model.shared
    signs = np.ones_like(leanings)
    if amounts_are_free:
        signs[leanings < 0] = -1
        amounts = amounts * signs.T
    elif shared_is_free:
        signs[:, np.vecdot(leanings.T, amounts**2) < 0] = -1
        shared = shared * signs[0][:, None]
    return replace(model, amounts=amounts, profiles=model.profiles * signs[:, :, None], shared=shared)
