"""Independent references, written the slow and obvious way, and the arrays that tests decompose."""

from functools import reduce
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.special import xlogy


def g(*shape):
    return np.random.default_rng(0).random(shape)


def ttm(x, matrix, mode):
    return np.moveaxis(np.tensordot(matrix, x, (1, mode)), 0, mode)


def mttkrp(x, factors, mode):
    rank = x.ndim
    others = [part for m, factor in enumerate(factors) if m != mode for part in (factor, [m, rank])]
    return np.einsum(x, range(x.ndim), *others, [mode, rank], optimize=True)


def outer_sum(weights, factors):
    rank = len(factors)
    parts = [part for mode, factor in enumerate(factors) for part in (np.float64(factor), [mode, rank])]
    return np.einsum(np.float64(weights), [rank], *parts, range(rank), optimize=True)


def full(model):
    if model.kind == "cp":
        return outer_sum(model.weights, model.factors)
    if model.kind == "tt":
        return reduce(lambda left, core: np.tensordot(left, core, 1), map(np.float64, model.cores))[0, ..., 0]
    x = np.float64(model.core)
    for mode, factor in enumerate(model.factors):
        x = ttm(x, np.float64(factor), mode)
    return x


def error(x, model):
    return np.linalg.norm(np.float64(x) - full(model)) / np.linalg.norm(np.float64(x))


def als(x, start, sweeps, mode_order):
    """The reconstruction after plain ALS."""
    factors = list(start)
    for mode in list(mode_order) * sweeps:
        system = np.prod([factor.T @ factor for m, factor in enumerate(factors) if m != mode], axis=0)
        factors[mode] = mttkrp(x, factors, mode) @ np.linalg.pinv(system)
    return outer_sum(np.ones(start[0].shape[1]), factors)


def hooi(x, start, sweeps, mode_order):
    """The reconstruction after plain HOOI."""
    factors = [np.linalg.qr(factor).Q for factor in start]
    for mode in list(mode_order) * sweeps:
        y = x
        for other, factor in enumerate(factors):
            y = y if other == mode else ttm(y, factor.T, other)
        factors[mode] = np.linalg.svd(np.moveaxis(y, mode, 0).reshape(x.shape[mode], -1)).U[:, : start[mode].shape[1]]
    for mode, factor in enumerate(factors):
        x = ttm(x, factor @ factor.T, mode)
    return x


def planted(shape, rank, noise=0.0, collinearity=0.0, seed=0, weights=None):
    """An array with known factors, whose columns all have the given cosine, and those factors."""
    random = np.random.default_rng(seed)
    mix = np.linalg.cholesky(np.full((rank, rank), collinearity) + (1 - collinearity) * np.eye(rank)).T
    factors = [np.linalg.qr(random.standard_normal((side, rank))).Q @ mix for side in shape]
    x = outer_sum(np.ones(rank) if weights is None else weights, factors)
    return x + noise * np.linalg.norm(x) / np.sqrt(x.size) * random.standard_normal(shape), factors


def real_array(name):
    """Public data from the development packages."""
    if name == "a1b_anom":
        import iris_sample_data
        import netCDF4

        with netCDF4.Dataset(Path(iris_sample_data.path, "A1B_north_america.nc")) as file:
            air = np.array(file["air_temperature"][:], np.float64)
        return air - air.mean(axis=0)
    folder = Path(find_spec("tensorly").origin).parent / "datasets/data"
    return np.load(
        folder
        / {"pines": "Indian_pines_corrected.npy", "covid": "COVID19_data.npy", "il2": "IL2_Response_Tensor.npy"}[name]
    )


def of_rows(factors):
    """The CP model of some R x I factors."""
    return np.einsum(
        *(each for mode, factor in enumerate(factors, 1) for each in (factor, [0, mode])), range(1, len(factors) + 1)
    )


LOSSES = {
    "poisson": lambda x, m, delta: m - xlogy(x, m),
    "bernoulli": lambda x, m, delta: np.log1p(m) - xlogy(x, m),
    "gamma": lambda x, m, delta: x / m + np.log(m),
    "huber": lambda x, m, delta: np.where(abs(x - m) <= delta, (x - m) ** 2, 2 * delta * abs(x - m) - delta**2),
}
"""Table 1 of Hong, Kolda and Duersch (2020)."""
DEVIANCES = LOSSES | {
    name: lambda x, m, delta, loss=LOSSES[name]: loss(x, m, delta) - loss(x, x, delta) for name in ("poisson", "gamma")
}


def drawn_under(loss, model, random):
    """Data that suits a loss."""
    if loss == "huber":
        return model + random.standard_normal(model.shape) * np.where(random.random(model.shape) < 0.05, 10, 0.1)
    if loss == "gamma":
        return random.gamma(4, model / 4)
    return (random.poisson(model) if loss == "poisson" else random.random(model.shape) < model / (1 + model)).astype(
        float
    )
