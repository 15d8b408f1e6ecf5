"""The peers' methods for CP with holes, for non-negative CP, and for trying many ranks."""

from functools import partial

import numpy as np
import pytensorlab
import pyttb
import tensorly
from pyttb.gcp.handles import gaussian, gaussian_grad
from pyttb.gcp.optimizers import LBFGSB
from tensorly import decomposition

from .race import cp_fit, squared_norm, watched_cpd

_MANY = 5000


def observed_fit(x, factors):
    residual = np.nan_to_num(x - tensorly.cp_to_tensor((None, list(factors))))
    return 1 - np.linalg.norm(residual) / np.linalg.norm(np.nan_to_num(x))


def _gcp(x, rank, fit_of, mask, lower_bound):
    tensor = pyttb.tensor(np.asfortranarray(x), copy=False)

    def contender(clock):
        def callback(vector):
            parts = np.split(vector, rank * np.cumsum(x.shape[:-1]))
            clock.score(fit_of, [part.reshape(rank, -1).T for part in parts])

        solver = LBFGSB(factr=10.0, pgtol=1e-14, maxiter=_MANY, callback=callback)
        pyttb.gcp_opt(tensor, rank, (gaussian, gaussian_grad, lower_bound), solver, mask=mask, printitn=0)

    return contender


def with_holes(x, rank):
    zeros, mask = np.nan_to_num(x), (~np.isnan(x)).astype(float)
    incomplete = pytensorlab.IncompleteTensor(x[mask > 0], np.nonzero(mask), x.shape)
    squares = squared_norm(zeros)

    def parafac(clock, **options):
        def callback(model, error=1.0):
            clock.score(observed_fit, [model.factors[0] * model.weights, *model.factors[1:]])

        decomposition.parafac(zeros, rank, _MANY, "random", tol=1e-11, mask=mask, callback=callback, **options)

    return {
        "TensorLy": parafac,
        "TensorLy, line search": partial(parafac, linesearch=True),
        "pyTensorlab cpd": lambda clock: watched_cpd(incomplete, rank, squares, clock.report),
        "pyttb gcp_opt": _gcp(zeros, rank, observed_fit, np.asfortranarray(mask), -np.inf),
    }


def nonnegative(x, rank):
    def in_steps(clock, function, **options):
        """These have no callback, so they go on from their own model every five sweeps."""
        model = "random"
        for _ in range(_MANY):
            model = function(x, rank, n_iter_max=5, init=model, **options)
            clock.score(cp_fit, [model.factors[0] * model.weights, *model.factors[1:]])

    return {
        "TensorLy HALS": partial(in_steps, function=decomposition.non_negative_parafac_hals, tol=0),
        "TensorLy ADMM": partial(in_steps, function=decomposition.constrained_parafac, non_negative=True),
        "TensorLy multiplicative": partial(in_steps, function=decomposition.non_negative_parafac, tol=0),
        "pyttb gcp_opt": _gcp(x, rank, cp_fit, None, 0.0),
    }


def rank_loops(x, ranks, starts):
    """The fits alone, to our default tolerance: no core consistency, and no cells held out."""
    tensor = pyttb.tensor(np.asfortranarray(x), copy=False)
    squares = squared_norm(x)

    def loop(clock, fit):
        for rank in ranks:
            for _ in range(starts):
                fit(rank)
        clock.report(1.0)

    def cpd(rank):
        fits = [-np.inf]

        def has_settled(fit):
            fits.append(fit)
            return abs(fit - fits[-2]) < 1e-6

        watched_cpd(x, rank, squares, has_settled, refinement=False)

    fits = {
        "pyttb": lambda rank: pyttb.cp_als(tensor, rank, stoptol=1e-6, printitn=0),
        "pyTensorlab cpd, unrefined": cpd,
        "TensorLy, line search": lambda rank: decomposition.parafac(x, rank, 1000, "random", tol=1e-6, linesearch=True),
    }
    return {name: partial(loop, fit=fit) for name, fit in fits.items()}
