"""Wall time to the answer: arraydb's whole PCA at default options, against the quickest peer that comes within 1e-4.

The objective is the weighted variance that is left unexplained. A peer gets the fewest power iterations and the least
oversampling with which it arrives. Its time includes taking out the land and applying the weights, which it needs done.
scikit-learn may overwrite its input, and the copy that this needs is made outside its time.
"""

import os
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray
import xeofs
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

import arraydb

from .measure import chosen, mean_ratio, settle, shape_text, table, timed

SEED = int(os.environ.get("SEED", "2028"))
"""Draws the arrays. The method was tuned on seed 1."""
COLUMNS = "Array", "Rank", "arraydb (s)", "Above the best", "Fastest peer (s)", "Peer", "Ratio", "xeofs (s)"
MEGABYTES, CLOSE = (1, 10, 100, 500), 1e-4
PATIENCE = 0.7, 0.016
"""The seconds that the search among scikit-learn's settings may take for one array, and more for each megabyte."""


@dataclass
class Case:
    label: str
    x: np.ndarray
    rank: int
    weights: np.ndarray | None = None
    """Over the second mode. An array with weights also has land."""

    def prepared(self, x):
        """The array, or a copy of it, as the matrix for scikit-learn."""
        matrix = x.reshape(len(x), -1)
        if self.weights is None:
            return matrix
        sea = np.flatnonzero(~np.isnan(matrix[0]))
        matrix = matrix.take(sea, 1)
        matrix *= np.sqrt(self.weights).repeat(self.x.shape[2])[sea].astype(matrix.dtype)
        return matrix

    def scorer(self):
        """A function from weighted patterns to the variance that they leave, computed in float64."""
        anomalies = self.prepared(self.x).astype(float)
        anomalies -= anomalies.mean(0)
        total = np.vdot(anomalies, anomalies)
        return lambda patterns: total - np.linalg.norm(anomalies @ np.linalg.qr(patterns.T.astype(float)).Q) ** 2

    def weighted(self, patterns):
        patterns = patterns if self.weights is None else patterns * np.sqrt(self.weights)[:, None]
        return patterns[:, ~np.isnan(patterns[0])]


def planted(random, samples, features, rank, decay, noise, dtype):
    """Singular values fall by `decay`, and go on past the rank for as many components again. The mean is 280."""
    strengths = decay ** np.arange(2 * rank) * np.where(np.arange(2 * rank) < rank, 1, 0.5)
    scores = random.standard_normal((samples, 2 * rank)) * strengths / np.linalg.norm(strengths)
    x = random.standard_normal((samples, features), dtype)
    x *= noise
    x += scores.astype(dtype) @ random.standard_normal((2 * rank, features), dtype)
    x += random.uniform(270, 290, features).astype(dtype)
    return x


def cases():
    """Each size meets a field, a float32 ocean with land and area weights, and a tall table. The rest is drawn."""
    for size, megabytes in enumerate(MEGABYTES):
        for number, kind in enumerate(("field", "ocean", "table")):
            random = np.random.default_rng([SEED, size, number])
            dtype = np.dtype("float32" if kind == "ocean" else "float64")
            cells, aspect = megabytes * 1e6 / dtype.itemsize, random.uniform(5, 40)
            short, rank = int(np.sqrt(cells / aspect)), int(random.integers(3, 13))
            side = int(np.sqrt(cells / short / 2))
            shape = (int(cells / short), short) if kind == "table" else (short, side, 2 * side)
            decay, noise = random.uniform(0.7, 0.95), (0.03, 0.1, 0.3)[(size + number) % 3]
            label = f"{megabytes} MB {kind}, {shape_text(shape)}, noise {noise:.0%}"
            if not chosen(label):
                continue
            x = planted(random, shape[0], np.prod(shape[1:]), rank, decay, noise, dtype).reshape(shape)
            if kind == "ocean":
                x[:, side // 4 : 3 * side // 4, side // 2 : 5 * side // 3] = np.nan
            yield Case(label, x, rank, np.cos(np.radians(np.linspace(-80, 80, side))) if kind == "ocean" else None)


def by_sklearn(case, spare, **settings):
    """Its time and its patterns."""
    model, x = PCA(case.rank, copy=False, random_state=0, **settings), case.x
    if case.weights is None:
        np.copyto(x := spare, case.x)
    return timed(lambda: model.fit_transform(case.prepared(x)))[0], model.components_


def by_xeofs(case, iterations, surplus):
    data = xarray.DataArray(case.x, {f"dim_{mode}": np.arange(side) for mode, side in enumerate(case.x.shape)})
    roots = None if case.weights is None else xarray.DataArray(np.sqrt(case.weights), {"dim_1": data.dim_1})
    settings = {"n_iter": iterations, "n_oversamples": surplus}
    model = xeofs.single.EOF(case.rank, check_nans=roots is not None, random_state=0, solver_kwargs=settings)
    model.fit(data, "dim_0", roots)


def quickest(measure, first=None):
    """The least time of a first run, and of as many more as fit in a quarter of a second."""
    first = first or measure()[0]
    return min([first, *(measure()[0] for _ in range(min(20, int(0.25 / first))))])


def race(case, arrives):
    """The time and name of scikit-learn's quickest setting that arrives, and its randomised setting that did so."""
    deadline = time.perf_counter() + PATIENCE[0] + PATIENCE[1] * case.x.nbytes / 1e6
    results, randomised, spare = [], [], np.empty_like(case.x)

    def attempt(name, **settings):
        seconds, patterns = (measure := partial(by_sklearn, case, spare, **settings))()
        if has_arrived := arrives(patterns):
            results.append((quickest(measure, seconds), name))
        return has_arrived

    most = 12
    for surplus in (max(10, case.rank + 2), 2, 5):
        for iterations in range(most + 1):
            if results and time.perf_counter() > deadline:
                break
            settings = {"iterated_power": iterations, "n_oversamples": surplus, "power_iteration_normalizer": "auto"}
            if attempt(f"randomized, {iterations} + {surplus}", svd_solver="randomized", **settings):
                randomised.append((results[-1][0], iterations, surplus))
                most = iterations + 1
                break
    if case.x[0].size <= min(len(case.x), 2000):
        attempt("covariance_eigh", svd_solver="covariance_eigh")
    if case.x.nbytes < 2e7:
        attempt("arpack", svd_solver="arpack", tol=1e-2)
    return *min(results, default=(float("nan"), "none arrived")), min(randomised, default=(0, 4, 10))[1:]


def compare(row, case):
    fit, left = partial(arraydb.pca, case.x, case.rank, 0, weights=case.weights), case.scorer()
    if case.weights is not None:
        fit = partial(fit, weights=case.weights[None, :, None])
    found, best = (left(case.weighted(model.patterns)) for model in (fit(), fit(tol=1e-10)))
    settle()
    ours = quickest(partial(timed, fit))
    races = []
    for threads in (None, 1) if case.x.nbytes < 2e7 else (None,):  # BLAS's threads can slow small products down.
        with threadpool_limits(threads):
            races.append(race(case, lambda patterns: left(patterns) <= best * (1 + CLOSE)))
    theirs, peer, settings = min(races)
    # xeofs calls the same randomised SVD after more preparation, so the largest arrays are spared its time.
    other = partial(by_xeofs, case, *settings)
    of_xeofs = quickest(partial(timed, other)) if case.x.nbytes < 2e8 else float("inf")
    theirs, peer = min((theirs, f"scikit-learn {peer}"), (of_xeofs, "xeofs"))
    ratio = theirs / ours if found <= best * (1 + CLOSE) else float("nan")
    shown = of_xeofs if np.isfinite(of_xeofs) else "not run"
    row(case.label, case.rank, ours, f"{found / best - 1:.0e}", theirs, peer, ratio, shown)
    return ratio


def main():
    row = table("PCA of planted arrays", *COLUMNS)
    row("Geometric mean", "", "", "", "", "", mean_ratio([compare(row, case) for case in cases()]), "")
