"""Wall time to a tensor train: arraydb's whole run at default options, against the fastest peer within 1e-4.

The objective is the squared error, and a contender arrives if it is within a share of 1e-4 of the lowest that a peer
reaches.

Set SEED to draw other shapes, ranks and values, and ROWS to a regular expression to pick rows.
"""

import os
from functools import partial, reduce
from math import inf, nan

import numpy as np
import pytensorlab
from tensorly import decomposition
from threadpoolctl import threadpool_limits

import arraydb

from .measure import chosen, mean_ratio, seconds, shape_text, table, timed
from .race import Clock

SEED = int(os.environ.get("SEED", "2028"))
"""Draws the arrays. The method was tuned on seed 1."""
COLUMNS = "Array", "Rank", "arraydb (s)", "Above the peers' objective", "Fastest peer (s)", "Peer", "Ratio"
_WITHIN = 1 + 1e-4
_PATIENCE, _SLOW_PEER_CELLS = 4.0, 1e6
"""A peer gets this many seconds. LAPACK cannot be interrupted, so on larger arrays a full SVD is not started."""


def planted(shape, rank, noise, random):
    cores = [
        random.standard_normal((rank if mode else 1, side, rank if mode + 1 < len(shape) else 1))
        for mode, side in enumerate(shape)
    ]
    x = full(cores)
    deviation = noise * np.linalg.norm(x) / x.size**0.5
    for part in x:
        part += deviation * random.standard_normal(part.shape)
    return x


def full(cores):
    left, right = (reduce(partial(np.tensordot, axes=1), some) for some in (cores[:1], cores[1:]))
    return np.tensordot(left, right, 1)[0, ..., 0]


def objective(x, cores):
    first, *inner, last = map(np.asarray, cores)  # pyTensorlab leaves out the bonds of length 1 at the ends.
    residual = full([first.reshape(1, x.shape[0], -1), *inner, last.reshape(-1, x.shape[-1], 1)])
    residual -= x
    return float(np.vdot(residual, residual))


def peers(x, rank):
    """Each returns its cores. The two that are fastest on large arrays come first.

    TensorLy's symeig_svd is left out, since it forms the Gram matrix of the longer side.
    """
    ranks = [rank] * (x.ndim - 1)

    def with_tensorly(svd):
        return decomposition.tensor_train(x, [1, *ranks, 1], svd=svd, random_state=0).factors

    found = {
        "pyTensorlab tt_eig": lambda: pytensorlab.tt_eig(x, ranks).cores,
        "TensorLy, randomized_svd": partial(with_tensorly, "randomized_svd"),
    }
    if x.size <= _SLOW_PEER_CELLS:
        found["pyTensorlab tt_svd"] = lambda: pytensorlab.tt_svd(x, ranks).cores
        found["TensorLy"] = partial(with_tensorly, "truncated_svd")
    return found


def run_peers(x, rank, reached):
    """The seconds and the objective of each peer that finishes in time.

    A quick one has its best of several runs, with all BLAS threads and with one. Once a peer has come near the
    objective that we `reached`, the others get only a little more than its time.
    """
    results = {}
    for name, fit in peers(x, rank).items():
        lead = min((taken for taken, found in results.values() if found <= reached * _WITHIN), default=inf)
        clock, finished = Clock(x, inf), []
        clock.run(lambda _, fit=fit, finished=finished: finished.append(timed(fit)), min(_PATIENCE, 1.5 * lead + 0.1))
        if clock.failure:
            raise clock.failure
        for taken, cores in finished:
            again = [timed(fit)[0] for _ in range(min(5, int(0.5 / taken)))]
            with threadpool_limits(1, "blas"):
                again += [timed(fit)[0] for _ in range(min(5, int(1.5 / taken)))]
            results[name] = min([taken, *again]), objective(x, cores)
    return results


def compare(row, label, x, rank):
    """Peers need only come near the lowest objective among themselves, even if ours is lower.

    If none finishes, they count as taking `_PATIENCE`.
    """
    with arraydb.connect() as db:
        array = db.create("x", x)
        ours, reached = seconds(lambda: arraydb.tt(array, rank), 5), objective(x, arraydb.tt(array, rank).cores)
    results = run_peers(x, rank, reached)
    lowest = min((found for _, found in results.values()), default=nan)
    target = lowest * _WITHIN
    arrivals = [(taken, name) for name, (taken, found) in results.items() if found <= target]
    theirs, peer = min(arrivals, default=(_PATIENCE, "none in time"))
    ratio = theirs / ours if reached <= target or not results else nan
    row(label, rank, ours, f"{reached / lowest - 1:+.0e}", theirs, peer, ratio)
    return ratio


def planted_arrays():
    """Each order meets each size and each noise. Sides and ranks are drawn."""
    random = np.random.default_rng(SEED)
    for column, megabytes in enumerate((1, 20, 100, 500)):
        for row, order in enumerate((3, 4, 5)):
            stretch, noise = random.uniform(0.7, 1.4, order), (0.01, 0.1, 0.3)[(row + column) % 3]
            sides = stretch * (megabytes * 1e6 / 8 / stretch.prod()) ** (1 / order)
            shape = tuple(int(side) + 1 for side in sides)
            rank, seed = int(random.integers(4, min(17, min(shape)))), int(random.integers(1 << 30))
            yield f"{megabytes} MB, {shape_text(shape)}, noise {noise:.0%}", shape, rank, noise, seed


def main():
    row = table("Tensor trains", *COLUMNS)
    ratios = [
        compare(row, label, planted(shape, rank, noise, np.random.default_rng(seed)), rank)
        for label, shape, rank, noise, seed in planted_arrays()
        if chosen(label)
    ]
    row("Geometric mean", "", "", "", "", "", mean_ratio(ratios))
