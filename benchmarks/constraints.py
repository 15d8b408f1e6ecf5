"""Constrained CP against TensorLy's `constrained_parafac`: the time to within 1e-4 of the best squared error.

TensorLy's penalties are other functions than ours, and moving scale to a free mode escapes them. So under a penalty it
is timed only until its squared error is as low as that of our penalised model. A ratio is NaN if we fall short.
Set SEED to draw other arrays.
"""

import logging
import os
from math import inf, nan
from unittest import mock

import numpy as np
from tensorly.decomposition import _constrained_cp

import arraydb

from .arrays import Spectra
from .measure import chosen, mean_ratio, seconds, shape_text, table
from .race import Clock, squared_norm

SEED = int(os.environ.get("SEED", "101"))
WITHIN = 1e-4
COLUMNS = "Array", "MB", "Rank", "Options", "arraydb (s)", "TensorLy (s)", "Ratio", "Its error / ours - 1"
SMALL, MEDIUM, FOUR_WAY, LARGE = ((44, 62, 48), 4), ((130, 210, 150), 6), ((36, 70, 40, 30), 5), ((370, 450, 380), 8)
CONSTRAINTS = {
    "nonnegative": ({"nonnegative": True}, {"non_negative": True}),
    "unimodal": ({"unimodal": [1]}, {"unimodality": {1: True}}),
    "unimodal, others nonnegative": (
        {"unimodal": [1], "nonnegative": [0, 2]},
        {"unimodality": {1: True}, "non_negative": {0: True, 2: True}},
    ),
}
PENALTIES = {
    "smooth": ({"smooth": {1: 1.0}}, {"smoothness": {1: 1e-3}}),
    "l1": ({"l1": {2: 0.005}}, {"l1_reg": {2: 1e-3}}),
    "l2": ({"l2": 0.001}, {"l2_square_reg": 1e-4}),
}
"""Our options and TensorLy's. Its penalties are mild, so that they do not keep it from the target."""


def tensorly_contender(x, rank, options):
    """It has no callback, so this hooks the calls from which it computes its own error after each sweep."""
    squares, mttkrp_of, norm_of = squared_norm(x), _constrained_cp.unfolding_dot_khatri_rao, _constrained_cp.cp_norm

    def contender(clock):
        latest = {}

        def mttkrp(*arguments):
            latest["mttkrp"] = mttkrp_of(*arguments)
            return latest["mttkrp"]

        def norm(model):
            found = norm_of(model)
            clock.report((2 * np.vdot(latest["mttkrp"], model[1][-1]) - found**2) / squares - 1)
            return found

        with mock.patch.multiple(_constrained_cp, unfolding_dot_khatri_rao=mttkrp, cp_norm=norm):
            _constrained_cp.constrained_parafac(x, rank, n_iter_max=5000, tol_outer=0, **options)

    return contender


def tensorly_race(x, rank, options, target, patience):
    """The quickest of three starts to reach a squared relative error, or infinity, and the lowest error of any.

    A start is cut off at the best time so far. On a large array, the SVD start alone would outlast the patience.
    """
    starts = [{"init": "svd" if x.size < 10**6 else "random"}, {"init": "random"}]
    quickest, lowest = inf, inf
    for seed, start in enumerate([*starts, {"init": "random", "n_iter_max_inner": 3}]):
        clock = Clock(x, -target)
        contender = tensorly_contender(x, rank, {**options, **start, "random_state": seed})
        quickest = min(quickest, clock.run(contender, min(patience, quickest)))
        if clock.failure:
            raise clock.failure
        lowest = min([lowest, *(-score for _, score in clock.trace)])
    return quickest, lowest


def compare(db, title, kinds, cases):
    row, ratios = table(title, *COLUMNS), []
    for (shape, rank), names in cases:
        if not (names := [name for name in names if chosen(f"{shape_text(shape)}, {name}")]):
            continue
        planted = Spectra(shape, rank, seed=SEED)
        x = planted.whole()
        x /= x.std()
        array = db.create("x", x, replace=True)
        for name in names:
            options, theirs = kinds[name]
            ours = seconds(lambda a=array, r=rank, o=options: arraydb.cp(a, r, **o), 3)
            error = best = (1 - arraydb.cp(array, rank, **options).fit) ** 2
            if kinds is CONSTRAINTS:
                from_truth = arraydb.cp(array, rank, init=planted.factors, tol=1e-8, max_iter=30, **options)
                best = min(error, (1 - from_truth.fit) ** 2)
            patience = min(5.0, max(0.7, 30 * ours))
            taken, lowest = tensorly_race(x, rank, theirs, best * (1 + WITHIN), patience)
            has_arrived = error <= min(best, lowest if kinds is CONSTRAINTS else inf) * (1 + WITHIN)
            ratio = min(taken, patience) / ours if has_arrived else nan
            ratios += [ratio] * (taken < inf or not has_arrived)
            shown = (taken, ratio) if taken < inf else (f"over {patience:.3g}", f"over {ratio:.3g}")
            row(shape_text(shape), round(x.nbytes / 1e6), rank, name, ours, *shown, lowest / error - 1)
    row("Geometric mean where TensorLy arrives", "", "", "", "", "", mean_ratio(ratios), "")


def main():
    logging.disable(logging.WARNING)
    shaped = [(SMALL, CONSTRAINTS), (MEDIUM, CONSTRAINTS), (FOUR_WAY, ["unimodal"]), (LARGE, list(CONSTRAINTS)[::2])]
    with arraydb.connect() as db, np.errstate(all="ignore"):
        compare(db, "Constraints", CONSTRAINTS, shaped)
        compare(db, "Penalties", PENALTIES, [(SMALL, PENALTIES), (MEDIUM, PENALTIES), (LARGE, ["smooth"])])
