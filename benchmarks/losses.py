"""CP under the Poisson, Bernoulli, gamma and Huber losses, against pyttb's `cp_apr` and `gcp_opt`.

A peer is stopped when its deviance is within 1e-4 of arraydb's, or when its time is up. It is then counted as if it had
arrived, so the ratio is a lower bound. SEED draws other arrays, and ROWS picks rows.
"""

import logging
import os
from functools import partial
from math import inf
from unittest import mock

import numpy as np
import pyttb
from pyttb.gcp import optimizers
from pyttb.gcp.fg_setup import setup
from pyttb.gcp.handles import Objectives
from scipy.special import xlogy

import arraydb

from .measure import chosen, mean_ratio, scratch_folder, seconds, shape_text, table
from .race import Clock
from .sparse import both, counted

COLUMNS = "Array", "Rank", "arraydb (s)", "Fastest peer (s)", "Peer", "Ratio"
OBJECTIVES = {
    "poisson": Objectives.POISSON,
    "bernoulli": Objectives.BERNOULLI_ODDS,
    "gamma": Objectives.GAMMA,
    "huber": Objectives.HUBER,
}
DENSE = [
    ("poisson", (48, 61, 44), 5), ("bernoulli", (70, 38, 52), 3), ("gamma", (35, 66, 58), 4),
    ("huber", (54, 47, 50), 6), ("poisson", (42, 36, 45, 38), 7), ("bernoulli", (160, 115, 140), 6),
    ("gamma", (128, 170, 120), 9), ("huber", (39, 44, 33, 47), 5), ("poisson", (420, 370, 400), 6),
]  # fmt: skip
SPARSE = [((4200, 1700, 365), 8, 200_000), ((130, 900, 120), 4, 110_000)]


def planted_dense(loss, shape, rank, random):
    draw = random.standard_normal if loss == "huber" else partial(random.gamma, 0.8, 1.25)
    model = pyttb.ktensor([draw((side, rank)) for side in shape]).full().data / rank
    if loss == "huber":
        outliers = (random.random(shape) < 0.03) * random.standard_normal(shape) * 30
        return model + 0.2 * model.std() * (random.standard_normal(shape) + outliers)
    if loss == "gamma":
        return random.gamma(3, model / 3)
    return (random.poisson(3 * model) if loss == "poisson" else random.random(shape) < model / (1 + model)).astype(
        float
    )


def planted_events(shape, rank, count, random):
    """Each component has a few busy positions in each mode, and many quiet ones."""
    counts, events = random.multinomial(count, random.dirichlet(np.full(rank, 3))), []
    for each in counts:
        shares = (random.dirichlet(np.full(side, 30 / side)) for side in shape)
        events.append([random.choice(len(own), each, p=own) for own in shares])
    return [np.concatenate(same_mode) for same_mode in zip(*events, strict=True)]


def perfect_objective(loss, values):
    if loss == "poisson":
        return np.sum(values - xlogy(values, values))
    return np.sum(1 + np.log(values)) if loss == "gamma" else 0.0


def poisson_objective(tensor, model):
    rows = np.prod([factor[at] for factor, at in zip(model.factor_matrices, tensor.subs.T, strict=True)], axis=0)
    total = model.weights @ np.prod([factor.sum(0) for factor in model.factor_matrices], axis=0)
    return total - tensor.vals[:, 0] @ np.log(np.maximum(rows @ model.weights, 1e-300))


def negated_poisson(tensor, model):
    return -poisson_objective(tensor, model)


def with_lbfgsb(tensor, rank, loss, delta, clock):
    """By default, it stops far too early to arrive."""
    evaluate = optimizers.evaluate

    def watched(*arguments):
        value, gradients = evaluate(*arguments)
        clock.report(-value)
        return value, gradients

    solver = optimizers.LBFGSB(maxiter=100_000, maxfun=100_000, pgtol=0, factr=0)
    with mock.patch.object(optimizers, "evaluate", watched):
        pyttb.gcp_opt(tensor, rank, setup(OBJECTIVES[loss], None, delta), solver, printitn=0)


def with_adam(tensor, rank, clock):
    estimate = optimizers.estimate

    def watched(model, subs, values, weights, function_handle=None, *rest, **options):
        if function_handle:  # It estimates its objective once in each epoch.
            clock.score(negated_poisson, model)
        return estimate(model, subs, values, weights, function_handle, *rest, **options)

    with mock.patch.object(optimizers, "estimate", watched):
        pyttb.gcp_opt(tensor, rank, Objectives.POISSON, optimizers.Adam(printitn=0), printitn=0)


def with_cp_apr(tensor, rank, variant, clock):
    """Every variant calls `redistribute` before it updates a mode."""
    redistribute = pyttb.ktensor.redistribute

    def watched(model, mode):
        clock.score(negated_poisson, model)
        return redistribute(model, mode)

    with mock.patch.object(pyttb.ktensor, "redistribute", watched):
        pyttb.cp_apr(tensor, rank, variant, stoptol=0, maxiters=100_000, printitn=0)


def compare(row, label, rank, fit, tensor, perfect, contenders_for, patience):
    ours, model = seconds(fit, 3 if np.prod(tensor.shape) < 1e7 or isinstance(tensor, pyttb.sptensor) else 1), fit()
    target, allowed, winner = model.objective + 1e-4 * (model.objective - perfect), max(3, patience * ours), None
    for name, contender in contenders_for(model).items():
        np.random.seed(0)
        taken = (clock := Clock(tensor, -target)).run(contender, allowed)
        if clock.failure:
            print(f"{name} raised {clock.failure!r}")
        if taken < inf:
            allowed, winner = taken, name
    row(label, rank, ours, allowed, winner or "none arrived", allowed / ours)
    return allowed / ours


def dense(random):
    row, ratios = table("Dense arrays", *COLUMNS), []
    for loss, shape, rank in DENSE:
        if not chosen(label := f"{shape_text(shape)}, {loss}"):
            continue
        x = np.ascontiguousarray(planted_dense(loss, shape, rank, random))
        tensor, fit = pyttb.tensor(x), partial(arraydb.cp, x, rank, loss=loss)

        def contenders_for(model, problem=(tensor, rank, loss)):
            return {"gcp_opt, L-BFGS-B": partial(with_lbfgsb, *problem, model.huber_delta)}

        ratios.append(compare(row, label, rank, fit, tensor, perfect_objective(loss, x), contenders_for, 30))
    row("Geometric mean", "", "", "", "", mean_ratio(ratios))


def sparse(db, random):
    row, ratios = table("Sparse counts", *COLUMNS), []
    for shape, rank, count in SPARSE:
        if not chosen(label := f"{shape_text(shape)}, sparse"):
            continue
        array, tensor = both(db, shape, counted(shape, planted_events(shape, rank, count, random)))
        contenders = {f"cp_apr, {name}": partial(with_cp_apr, tensor, rank, name) for name in ("mu", "pdnr", "pqnr")}
        contenders["gcp_opt, Adam"] = partial(with_adam, tensor, rank)
        fit, perfect = partial(arraydb.cp, array, rank, loss="poisson"), perfect_objective("poisson", tensor.vals)
        label += f", {tensor.nnz:,} non-zeros"
        ratios.append(compare(row, label, rank, fit, tensor, perfect, lambda _, own=contenders: own, 80))
    row("Geometric mean", "", "", "", "", mean_ratio(ratios))


def main():
    logging.disable(logging.WARNING)  # pyttb logs at every step.
    random = np.random.default_rng(int(os.environ.get("SEED", 0)))
    with scratch_folder(1) as folder, arraydb.connect(folder / "db") as db:
        sparse(db, random)
    dense(random)
